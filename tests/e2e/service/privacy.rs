//! What a served job's model and its owner get of private data.

use std::sync::Arc;

use serde_json::{Value, json};

use super::served::{BEARER, Served, job};
use crate::mock::{Server, call, say};
use crate::privacy::later::{interrupted, restrict};
use crate::site::Site;

const EMAIL: &str = "kim.lee@mailbox.org";
const MASKED: &str = "[REDACTED:email] [REDACTED:password]";

fn read(path: &str) -> Value {
    call("read_file", json!({ "path": path }))
}

#[test]
fn a_class_that_is_set_while_a_job_is_served_binds_its_next_call() {
    for fresh in [json!({}), json!({ "fresh": "copy" })] {
        let site = Arc::new(Site::new());
        site.put("hr/pay.txt", "walnut");
        site.put("open.txt", "plum");
        let shell = |command| call("shell", json!({ "command": command }));
        let calls = vec![shell("ls hr"), shell("cat hr/* open.txt"), read("hr/pay.txt")];
        let model = interrupted(&site, restrict, calls);
        let served = Served::on(&site, "");
        let mut keys = fresh;
        keys["policy"] = json!({ "tier": "automation", "grants": [{ "tool": "shell" }] });
        served.until(&served.submit(&job(&site, &model, keys)), "completed");
        let results = model.results();
        assert!(results[0].contains("pay.txt") && results[1].contains("plum"), "{results:?}");
        assert!(results.len() == 3 && !results.concat().contains("walnut"), "{results:?}");
    }
}

#[test]
fn the_owner_gets_personal_data_back_also_after_a_restart_and_the_audit_does_not() {
    for (redacted, wanted) in
        [(false, format!("{EMAIL} [REDACTED:password]")), (true, MASKED.into())]
    {
        let (site, model) = (Site::new(), Server::playing([read("a.txt"), say(MASKED)]));
        site.put("a.txt", format!("{EMAIL}\npassword=Tq7-made-up\n"));
        let served = Served::on(&site, "");
        let id = served.submit(&job(&site, &model, json!({ "output.redacted": redacted })));
        assert_eq!(served.until(&id, "completed")["output"], *wanted);
        drop(served);

        let served = Served::on(&site, "");
        assert_eq!(served.get(&format!("jobs/{id}"))["output"], *wanted);
        let stream = served.ask(&format!("GET /api/v1/jobs/{id}/events"), &[BEARER], "").text;
        let data = stream.lines().filter_map(|line| line.strip_prefix("data: "));
        let events: Vec<Value> = data.map(|it| serde_json::from_str(it).unwrap()).collect();
        for (kind, field) in [("model_replied", "text"), ("job_ended", "output")] {
            let event = events.iter().rfind(|it| it["type"] == kind).unwrap();
            assert_eq!(event[field], *wanted);
            assert_eq!(served.get(&format!("jobs/{id}/events/{}", event["seq"]))[field], *wanted);
        }
        assert!(!stream.contains("Tq7-made-up"));
        let audit = served.get(&format!("audit?job={id}")).to_string();
        assert!(audit.contains(MASKED) && !audit.contains(EMAIL), "{audit}");
        assert!(!json!(model.requests()).to_string().contains(EMAIL));
    }
}

#[test]
fn a_structured_answer_is_served_as_json_with_its_personal_data() {
    let (site, model) = (Site::new(), Server::playing([say(r#"{"phone": [REDACTED:phone]}"#)]));
    let served = Served::on(&site, "");
    let schema = json!({ "properties": { "phone": { "type": "integer" } } });
    let keys = json!({ "task": "My phone: 4155552671", "output.schema": schema });
    let id = served.submit(&job(&site, &model, keys));
    assert_eq!(served.until(&id, "completed")["output"], r#"{"phone":4155552671}"#);
}
