//! Saga ids, event data and errors travel as parameters, which a server can keep out of its log.

use crate::{
    kinds::{Kind, Subject, for_kinds},
    world::World,
};

/// Keeps the text of each statement that writes to one of the library's tables.
const RECORD_STATEMENTS: &str = "
    CREATE TABLE statements (text text);
    CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.statements VALUES (current_query());
        RETURN NULL;
    END $$;
    DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'saga' LOOP
            EXECUTE format('CREATE TRIGGER record AFTER INSERT OR UPDATE OR DELETE ON saga.%I
                EXECUTE FUNCTION record()', name);
        END LOOP;
    END $$";

for_kinds!(no_write_has_a_sagas_data_in_its_text: plain, savepoints, batch, call, flow);
async fn no_write_has_a_sagas_data_in_its_text(kind: Kind) {
    let world = World::new().await;
    let work = "IF k = 'secret-bad' THEN RAISE 'no use for %', k; END IF;";
    let mut subject = Subject::new(&world, kind, work).await;
    subject.retries = 1;
    subject.start(&world).await.stop().await;
    world.sql(RECORD_STATEMENTS).await;

    let instance = subject.start(&world).await;
    let orders = [("secret-1", "secret-good"), ("secret-2", "secret-bad")];
    subject.order(&instance, orders).await;
    instance.command("secret-3", "Note secret").await.unwrap();
    world.worked("secret-good", 1).await;
    world.gave_up(1).await;
    world.idle().await;

    let statements = world.sql("SELECT DISTINCT text FROM statements").await;
    assert!(!statements.is_empty());
    for text in statements {
        let spellings = ["secret", &hex::encode("secret")];
        assert!(!spellings.iter().any(|word| text.contains(word)), "{text}");
    }
}
