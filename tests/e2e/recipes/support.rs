use std::sync::Mutex;

use flyball::{Answer, Job, Status};
use serde_json::json;

use super::mocked;
use crate::mock::{Server, call};
use crate::site::Site;

#[path = "../../../examples/support/desk.rs"]
mod desk;

const ADDRESS: &str = "buyer.7@mail-of-a-shop.de";

#[tokio::test]
async fn a_ticket_is_settled_by_a_model_that_never_sees_the_customers_address() {
    static ACTIONS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (site, held) = (Site::new(), "[REDACTED:email]");
    let model = Server::playing([
        call("find_orders", json!({ "email": held })),
        call("refund", json!({ "email": held, "order": 7, "amount": 19 })),
        call("refund", json!({ "email": held, "order": 8, "amount": 240 })),
        call("reply", json!({ "text": format!("Paid back to {held}.") })),
    ]);
    let job = Job::from_toml(include_str!("../../../examples/support/job.toml")).unwrap();
    let job =
        job.set(&mocked("model", "mock", &model)).unwrap().set(&["approval.timeout=1ms"]).unwrap();
    let job =
        job.id("ticket").input("ticket", format!("From: {ADDRESS}\nBoth orders broke.")).unwrap();
    let equip = |job| desk::equip(job, |action| ACTIONS.lock().unwrap().push(action)).unwrap();

    let supervisor = site.supervisor().await;
    assert_eq!(supervisor.run(equip(job)).await.unwrap().status, Status::Parked);
    let [request] = &supervisor.approvals().await.unwrap()[..] else { panic!("not one request") };
    assert_eq!(request.arguments, json!({ "email": ADDRESS, "order": 8, "amount": 240 }));
    assert_eq!(ACTIONS.lock().unwrap().len(), 1);
    supervisor.answer(&request.id, Answer::grant()).await.unwrap();
    assert!(site.flyball(&["resume", "ticket"]).exits(2).err.contains("from that program"));
    let stored = equip(supervisor.load("ticket").await.unwrap());
    assert_eq!(supervisor.resume(stored).await.unwrap().wait().await.status, Status::Completed);

    let suggested = supervisor.suggest(&["ticket"]).await.unwrap();
    let refunds = suggested.policy.grants.iter().filter(|grant| grant.tool == "refund");
    assert_eq!(
        json!(Vec::from_iter(refunds.map(|grant| &grant.when["amount"]))),
        json!([{ "min": 0.0, "max": 50.0 }, { "one_of": [240] }])
    );
    assert!(suggested.to_toml().unwrap().contains("one_of = [240]"));

    let actions = ACTIONS.lock().unwrap().clone();
    assert!(actions.len() == 3 && actions.iter().all(|it| it.contains(ADDRESS)), "{actions:?}");
    let (sent, audit) =
        (json!(model.requests()).to_string(), site.flyball(&["export"]).exits(0).out);
    assert!(sent.contains("untrusted") && !sent.contains(ADDRESS) && !audit.contains(ADDRESS));
    assert_eq!(audit.matches("values_revealed").count(), 4);
}

#[tokio::test]
async fn a_value_is_revealed_only_in_the_argument_and_of_the_kind_that_is_named() {
    let model = Server::playing([
        call("find_orders", json!({ "email": "[REDACTED:credit_card]" })),
        call("reply", json!({ "text": "Hello.", "copy": "[REDACTED:email]" })),
    ]);
    let job = Job::from_toml(include_str!("../../../examples/support/job.toml")).unwrap();
    let job = job.set(&mocked("model", "mock", &model)).unwrap();
    let job = job.input("ticket", format!("{ADDRESS} paid with 4111 1111 1111 1111")).unwrap();
    let job = desk::equip(job, |action| panic!("{action}")).unwrap();
    flyball::Supervisor::temporary().await.unwrap().run(job).await.unwrap();
    assert!(model.results().iter().all(|it| it.contains("denied")), "{:?}", model.results());
}
