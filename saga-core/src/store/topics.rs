//! Where the service starts on each topic, and how often it has started at one offset.
//!
//! Times are milliseconds since the epoch, as in Kafka.

use sqlx::Result;

use super::Database;

/// A topic that the service reads.
pub(crate) struct Topic {
    pub name: String,
    pub first_seen: i64,
    /// The service was new when it declared this topic.
    pub founding: bool,
    pub start: Option<i64>,
    /// The offset that `start` first gave on each partition, in the topic with this id.
    pub start_offsets: Option<Vec<i64>>,
    pub topic_id: Option<String>,
}

/// The offset of the first record that a partition gave after it was assigned.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Opening {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

/// Records the topics that are new. The service is new until it has a start on some topic.
pub(crate) async fn declare(database: &Database, names: &[String]) -> Result<()> {
    let sql = "
        INSERT INTO saga.topics (name, first_seen, founding)
        SELECT name, saga.now(), NOT EXISTS (SELECT FROM saga.topics WHERE start IS NOT NULL)
        FROM unnest($1::text[]) AS name ORDER BY name
        ON CONFLICT DO NOTHING";
    let mut connection = database.autocommit().await?;
    let db = connection.db();
    sqlx::query(db.sql(sql))
        .bind(names)
        .execute(db.connection)
        .await?;
    connection.release().await
}

/// Sets a topic's start, or the present for `None`. The first instance to decide wins.
pub(crate) async fn decide(database: &Database, name: &str, start: Option<i64>) -> Result<()> {
    let sql = "
        UPDATE saga.topics SET start = coalesce(to_timestamp($2::bigint / 1000.0), saga.now())
        WHERE name = $1 AND start IS NULL";
    let mut connection = database.autocommit().await?;
    let db = connection.db();
    sqlx::query(db.sql(sql))
        .bind(name)
        .bind(start)
        .execute(db.connection)
        .await?;
    connection.release().await
}

/// Fixes a topic's start to offsets. The first instance to do so wins.
pub(crate) async fn pin(database: &Database, name: &str, id: &str, offsets: &[i64]) -> Result<()> {
    let sql = "
        UPDATE saga.topics SET topic_id = $2, start_offsets = $3
        WHERE name = $1 AND start_offsets IS NULL";
    let mut connection = database.autocommit().await?;
    let db = connection.db();
    let query = sqlx::query(db.sql(sql)).bind(name).bind(id).bind(offsets);
    query.execute(db.connection).await?;
    connection.release().await
}

pub(crate) async fn load(database: &Database, names: &[String]) -> Result<Vec<Topic>> {
    let sql = "
        SELECT name, floor(extract(epoch FROM first_seen) * 1000)::bigint, founding,
               floor(extract(epoch FROM start) * 1000)::bigint, start_offsets, topic_id
        FROM saga.topics WHERE name = ANY ($1) ORDER BY name";
    let mut connection = database.autocommit().await?;
    let db = connection.db();
    let rows = sqlx::query_as(db.sql(sql))
        .bind(names)
        .fetch_all(db.connection)
        .await?;
    connection.release().await?;
    let topic = |(name, first_seen, founding, start, start_offsets, topic_id)| Topic {
        name,
        first_seen,
        founding,
        start,
        start_offsets,
        topic_id,
    };
    Ok(rows.into_iter().map(topic).collect())
}

/// Counts a start on each partition. Gives the starts in a row at that offset, for each.
pub(crate) async fn count_starts(database: &Database, openings: &[Opening]) -> Result<Vec<i32>> {
    let sql = "
        WITH opening AS (
            SELECT * FROM unnest($1::text[], $2::integer[], $3::bigint[])
                WITH ORDINALITY AS opening (topic, partition, first_offset, place)
        ), counted AS (
            INSERT INTO saga.partitions AS old (topic, partition, first_offset, starts)
            SELECT topic, partition, first_offset, 1 FROM opening ORDER BY topic, partition
            ON CONFLICT (topic, partition) DO UPDATE SET
                first_offset = excluded.first_offset,
                starts = CASE old.first_offset WHEN excluded.first_offset THEN old.starts + 1 ELSE 1 END
            RETURNING topic, partition, starts
        )
        SELECT starts FROM opening JOIN counted USING (topic, partition) ORDER BY place";
    let (topics, partitions, offsets) = columns(openings);
    let mut connection = database.autocommit().await?;
    let db = connection.db();
    let starts = sqlx::query_scalar(db.sql(sql))
        .bind(topics)
        .bind(partitions)
        .bind(offsets)
        .fetch_all(db.connection)
        .await?;
    connection.release().await.map(|()| starts)
}

/// Takes back starts that ended with the process alive.
pub(crate) async fn refund_starts(database: &Database, openings: &[Opening]) -> Result<()> {
    let sql = "
        UPDATE saga.partitions SET starts = starts - 1
        WHERE starts > 0 AND (topic, partition, first_offset)
            IN (SELECT * FROM unnest($1::text[], $2::integer[], $3::bigint[]))";
    let (topics, partitions, offsets) = columns(openings);
    let mut connection = database.autocommit().await?;
    let db = connection.db();
    sqlx::query(db.sql(sql))
        .bind(topics)
        .bind(partitions)
        .bind(offsets)
        .execute(db.connection)
        .await?;
    connection.release().await
}

fn columns(openings: &[Opening]) -> (Vec<&str>, Vec<i32>, Vec<i64>) {
    openings
        .iter()
        .map(|at| (at.topic.as_str(), at.partition, at.offset))
        .collect()
}
