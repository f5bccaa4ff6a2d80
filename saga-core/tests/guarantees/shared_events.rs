//! Two flows wait for one type of event. When one cannot run, the sagas of the other go on.

use saga_core::{
    admin::{By, HandlerAction},
    flow::{Flow, Step},
    prelude::*,
};

use crate::{
    topics::Topics,
    world::{Instance, World},
};

#[derive(Event, Serialize, Deserialize)]
struct Approved {}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "t")]
struct Signed {}

/// Every saga gets its approval in one of these ways, and is named after it.
const WAYS: [&str; 3] = ["wake", "emit", "submit"];

fn flow(name: &str) -> Flow {
    let steps = [
        Step::wait_for::<Approved>("approve"),
        Step::wait_for::<Signed>("sign"),
    ];
    Flow::new(name, steps).unwrap()
}

fn service(flows: &[&str]) -> Service {
    let add = |service: Service, name: &&str| service.flow(&flow(name));
    flows.iter().fold(Service::new("test"), add)
}

async fn assert_the_newer_flow_finishes(world: &World, topics: &Topics, instance: &Instance) {
    for way in WAYS {
        flow("order_v2").start(instance, way, &()).await.unwrap();
        match way {
            "wake" => drop(world.sql("SELECT saga.wake('wake', 'Approved')").await),
            "emit" => instance.tell(way, &["Approved"]).await,
            _ => drop(instance.submit(way, Approved {}).await.unwrap()),
        }
        topics.send(way, "1", "t/Signed").await;
        let status = format!("SELECT status FROM saga.heads WHERE id = '{way}'");
        world.expect(&status, &["completed"]).await;
    }
    // Anything that is stored for the older flow would keep these sagas from being purged.
    world.idle().await;
}

#[tokio::test]
async fn a_paused_flow_holds_up_no_other() {
    let world = World::new().await;
    let topics = world.topics().await;
    let instance = world.start_service(service(&["order", "order_v2"])).await;
    for handler in ["order.approve", "order.sign"] {
        let (who, reason) = ("test".into(), None);
        let action = HandlerAction {
            handler: handler.into(),
            after: None,
            by: By { who, reason },
        };
        assert!(instance.admin().pause(&action).await.unwrap());
    }
    assert_the_newer_flow_finishes(&world, &topics, &instance).await;
}

#[tokio::test]
async fn a_flow_that_a_deploy_has_dropped_holds_up_no_other() {
    let world = World::new().await;
    let topics = world.topics().await;
    let older = world.start_service(service(&["order", "order_v2"])).await;
    older.stop().await;
    let instance = world.start_service(service(&["order_v2"])).await;
    assert_the_newer_flow_finishes(&world, &topics, &instance).await;
}
