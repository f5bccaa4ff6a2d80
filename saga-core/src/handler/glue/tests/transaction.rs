//! The forms that take a transaction.

use sqlx::Connection;

use super::*;

/// Runs a plain handler on each call, or a batch handler on all, and lists what each call said.
async fn answers<H: Handler>(calls: &[Call]) -> Vec<String> {
    let url = std::env::var("SAGA_TEST_DATABASE_URL").expect("run this with `cargo xtask test`");
    let mut tx = Tx::connect(&url).await.unwrap();
    let mut answers = Vec::new();
    match H::spec().code {
        Code::Batch(code) => answers = code(calls, &mut tx).await.unwrap(),
        Code::Plain(code) => {
            for call in calls {
                answers.push(code(call, &mut tx).await);
            }
        }
        Code::Function(_) | Code::Outside(_) => panic!("it takes no transaction"),
    }
    let words = |effects: Effects| {
        let words = effects
            .events
            .iter()
            .map(|event| event.decode::<Said>().unwrap().0);
        words.collect::<Vec<_>>().join(", ")
    };
    answers
        .into_iter()
        .map(|answer| answer.map_or("failed".into(), words))
        .collect()
}

#[step]
async fn book_one(rooms: Vec<(Room, Meta)>, _: &mut Tx) -> Result<Vec<Booked>> {
    Ok(rooms.iter().map(|(room, _)| Booked(room.0)).collect())
}

#[step]
async fn book_all(room: Room, _: &mut Tx) -> Vec<Booked> {
    vec![Booked(room.0)]
}

async fn count(done: &[Booked], tx: &mut Tx) -> Result<Vec<Said>> {
    let numbers: Vec<_> = done.iter().map(|booked| i64::from(booked.0)).collect();
    let query = "SELECT n || ' of ' || count(*) OVER () FROM unnest($1) AS n";
    let said = sqlx::query_scalar(query)
        .bind(numbers)
        .fetch_all(tx)
        .await?;
    Ok(said.into_iter().map(Said).collect())
}

#[compensation(undoes = book_one, on = Deadline)]
async fn unbook_each(done: Vec<Booked>, tx: &mut Tx) -> Result<Vec<Said>> {
    count(&done, tx).await
}

#[compensation(undoes = book_all, on = Deadline)]
async fn unbook_all(done: Vec<Booked>, tx: &mut Tx) -> Result<Vec<Said>> {
    count(&done, tx).await
}

#[tokio::test]
async fn the_step_decides_whether_a_vec_is_a_batch() {
    let done = [
        stored(Booked(1)),
        stored(vec![Booked(2), Booked(3)]),
        stored(Booked(4)),
    ];
    let calls = done.map(|done| undo(Some(done)));
    assert_eq!(
        answers::<unbook_each>(&calls).await,
        ["1 of 2", "failed", "4 of 2"]
    );
    assert_eq!(
        answers::<unbook_all>(&calls).await,
        ["1 of 1", "2 of 2, 3 of 2", "4 of 1"]
    );
    assert_eq!(unbook_each::spec().emits, Said::shapes());
    assert_eq!(unbook_all::spec().emits, Vec::<Said>::shapes());
}

#[compensation(undoes = book_one, on = Deadline)]
async fn explain(items: Vec<(Booked, Room, Trigger, Meta)>, _: &mut Tx) -> Result<Vec<Said>> {
    let say = |(done, room, why, meta): (Booked, Room, Trigger, Meta)| {
        Said(format!(
            "{done:?} {room:?} {} {}",
            why.name(),
            meta.attempt()
        ))
    };
    Ok(items.into_iter().map(say).collect())
}

#[tokio::test]
async fn each_item_is_read_from_its_own_call() {
    let calls = [1, 2].map(|attempt| Call {
        attempt,
        ..undo(Some(stored(Booked(attempt))))
    });
    let expected = [
        "Booked(1) Room(7) Deadline 1",
        "Booked(2) Room(7) Deadline 2",
    ];
    assert_eq!(answers::<explain>(&calls).await, expected);
}
