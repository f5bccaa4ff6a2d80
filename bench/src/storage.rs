//! What the library stores for each order.

use anyhow::{Result, ensure};

use crate::{deployment::Deployment, servers::Servers};

const SIZE: &str = "select sum(pg_total_relation_size(oid))::bigint from pg_class
    where relnamespace = 'saga'::regnamespace and relkind = 'r'";

/// Each call takes the locks of the sagas that it erases, and the server has room for few.
const ERASE_SOME: &str = "select saga.erase(array(select id from saga.heads where ended_at is not null order by id limit 500))";

/// Bytes of tables and indexes in all of the databases: while the sagas are kept, and once they are
/// purged. It purges them. The space that vacuum would give to later rows does not count.
pub async fn per_order(servers: &Servers, deployment: &Deployment) -> Result<[i64; 2]> {
    let mut orders = servers.connect(Some(deployment.database("order")?)).await?;
    let count = sqlx::query_scalar("select count(*) from orders");
    let count: i64 = count.fetch_one(&mut orders).await?;
    ensure!(count > 0, "there are no orders");
    let mut bytes = [0, 0];
    for (_, database) in &deployment.databases {
        let mut db = servers.connect(Some(database)).await?;
        for (total, purged) in bytes.iter_mut().zip([false, true]) {
            while purged
                && sqlx::query_scalar::<_, i64>(ERASE_SOME)
                    .fetch_one(&mut db)
                    .await?
                    > 0
            {}
            sqlx::raw_sql("vacuum full").execute(&mut db).await?;
            *total += sqlx::query_scalar::<_, i64>(SIZE)
                .fetch_one(&mut db)
                .await?;
        }
    }
    Ok(bytes.map(|total| total / count))
}
