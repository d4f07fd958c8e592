//! Webhooks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::served::{Served, job, parking};
use crate::mock::{Server, call};
use crate::site::{Site, wait_for};

const SECRET: &str = "a-made-up-signing-key";

/// Takes posts on loopback, and keeps the id and body of each. It answers 500 until it is `up`.
struct Receiver {
    config: String,
    up: Arc<AtomicBool>,
    posts: Arc<Mutex<Vec<(String, Value)>>>,
    _runtime: Runtime,
}

impl Receiver {
    fn new(up: bool) -> Self {
        let (up, posts) = (Arc::new(AtomicBool::new(up)), Arc::<Mutex<Vec<_>>>::default());
        let (is_up, seen) = (Arc::clone(&up), Arc::clone(&posts));
        let app = axum::Router::new().fallback(async move |headers: HeaderMap, body: String| {
            let [id, time, signature] = ["id", "timestamp", "signature"]
                .map(|it| headers[format!("webhook-{it}")].to_str().unwrap());
            let signer = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
            let signature = STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
            signer.chain_update(format!("{id}.{time}.{body}")).verify_slice(&signature).unwrap();
            let status = if is_up.load(Ordering::SeqCst) {
                StatusCode::OK
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            };
            seen.lock().unwrap().push((id.to_owned(), serde_json::from_str(&body).unwrap()));
            status
        });
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, secret) = (listener.local_addr().unwrap(), STANDARD.encode(SECRET));
        let config = format!(
            "[[webhook]]\nname = 'ops'\nurl = 'http://{address}/private'\nsecret = 'whsec_{secret}'\n"
        );
        runtime.spawn(async { axum::serve(listener, app).await });
        Self { config, up, posts, _runtime: runtime }
    }

    fn posts(&self, count: usize) -> Vec<(String, Value)> {
        wait_for("posts", || {
            Some(self.posts.lock().unwrap().clone()).filter(|it| it.len() >= count)
        })
    }
}

fn settled(served: &Served, count: usize) -> Value {
    let entries = || Some(served.get("audit?type=webhook_settled")["items"].clone());
    wait_for("the record", || entries().filter(|it| it.as_array().unwrap().len() == count))
}

#[test]
fn an_approval_and_an_ending_are_posted_signed_and_without_secrets() {
    let key = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    let model = Server::playing([call("write_file", json!({ "path": "a", "content": key }))]);
    let (site, receiver) = (Site::new(), Receiver::new(true));
    let served = Served::on(&site, &receiver.config);
    let mut asking = job(&site, &model, parking());
    (asking["name"], asking["privacy"]) = (json!(format!("use {key}")), json!({ "mode": "warn" }));
    let id = served.submit(&asking);
    served.until(&id, "approval");
    let request = receiver.posts(1)[0].1["data"]["request"].as_str().unwrap().to_owned();
    served.post(&format!("approvals/{request}"), &json!({ "decision": "grant" })).is(200);
    let (_, ended) = receiver.posts(2).remove(1);
    assert_eq!(
        (&ended["type"], &ended["data"]["status"]),
        (&json!("job_ended"), &json!("completed"))
    );
    assert_eq!(ended["data"]["job"], id);
    assert!(!format!("{:?}", receiver.posts(2)).contains(&key));
}

#[test]
fn a_post_is_repeated_under_one_id_until_it_is_taken_also_after_a_restart() {
    let (site, model, receiver) = (Site::new(), Server::playing([]), Receiver::new(false));
    let served = Served::on(&site, &receiver.config);
    served.submit(&job(&site, &model, json!({})));
    receiver.posts(2);
    assert!(served.log().contains("ops") && !served.log().contains("private"));
    drop(served);
    receiver.up.store(true, Ordering::SeqCst);
    settled(&Served::on(&site, &receiver.config), 1);
    let tried = receiver.posts(3);
    assert!(tried.iter().all(|post| *post == tried[0]));

    site.job_file(&model.model(), "");
    site.flyball(&["run", "job.toml", "--id", "meanwhile"]).exits(0);
    let _served = Served::on(&site, &receiver.config);
    assert_eq!(receiver.posts(tried.len() + 1)[tried.len()].1["data"]["job"], "meanwhile");
}

#[test]
fn giving_up_is_on_record_and_lets_later_events_through() {
    let (site, model, receiver) = (Site::new(), Server::playing([]), Receiver::new(false));
    let served = Served::on(&site, &format!("{}give_up_after = 0", receiver.config));
    (0..2).for_each(|_| drop(served.submit(&job(&site, &model, json!({})))));
    assert!(settled(&served, 2)[0]["data"]["failure"].as_str().unwrap().contains("500"));
}
