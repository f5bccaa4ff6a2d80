use rdkafka::mocking::MockCluster;

use super::*;
use crate::kafka::{member::Member, properties::Membership, rebalance::ends};

#[tokio::test]
async fn a_partition_without_a_leader_hides_the_end_of_no_other() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 3, 1).unwrap();
    cluster.partition_leader("t", 1, None).unwrap();
    let link = link(&Kafka::new(cluster.bootstrap_servers()), &["t"], &[]).unwrap();
    let member = Member::new(&link.cluster, Membership::default())
        .await
        .unwrap();
    until("the two other ends are known", async || {
        let mut all = TopicPartitionList::new();
        all.add_partition_range("t", 0, 2);
        let found = member.call(move |consumer| Ok(ends(consumer, &all)));
        found.await.unwrap() == [Some(0), None, Some(0)]
    })
    .await;
}
