//! What the job's owner gets, and the personal data that only a program knows of.

use flyball::{EventKind, Job, Manifest, Script, SideEffect, Status, Supervisor, Tool};
use serde_json::{Value, json};

use super::{EMAIL, FREE_HAND, PASSWORD, Speaker, read};
use crate::mock::{Server, Watched, say};
use crate::site::Site;

#[test]
fn the_answer_and_finish_get_personal_data_while_secrets_and_the_record_stay_masked() {
    let masked = "[REDACTED:email] [REDACTED:password]";
    for (redacted, wanted) in
        [(false, format!("{EMAIL} [REDACTED:password]")), (true, masked.into())]
    {
        let (site, server) = (Site::new(), Server::playing([read("a.txt"), say(masked)]));
        site.put("a.txt", format!("{EMAIL}\npassword={PASSWORD}\n"));
        let keys = format!(
            "{FREE_HAND}\noutput.redacted = {redacted}\n[[finish]]\ncommand = 'cat > finish.txt'\n\
             [[notify]]\ncommand = 'cat > notice.txt'"
        );
        site.job_file(&server.model(), &keys);
        let run = ["run", "job.toml", "--id", "j", "--answer", "answer", "--summary", "summary"];
        assert_eq!(site.flyball(&run).exits(0).out.trim(), wanted);
        assert_eq!(site.read("../answer").unwrap().trim(), wanted);
        assert_eq!(site.read("finish.txt").unwrap(), wanted);
        assert_eq!(site.flyball(&["resume", "j"]).exits(0).out.trim(), wanted);
        for other in [
            site.read("../summary").unwrap(),
            site.read("notice.txt").unwrap(),
            site.on_record("j"),
        ] {
            assert!(other.contains(masked) && !other.contains(EMAIL), "{other}");
        }
        assert!(!server.was_sent(EMAIL));
    }
}

#[tokio::test]
async fn the_stream_and_the_messages_have_the_personal_data_however_the_reply_is_split() {
    for setting in ["privacy.scan_output=true", "privacy.scan_output=false"] {
        let pieces = "Ask [REDACTED:email].".chars().map(String::from).collect();
        let speaker = Speaker { pieces, streams: true, ..Speaker::default() };
        let job = Job::new(format!("I am {EMAIL}"))
            .id("j")
            .custom_model(speaker)
            .set(&[setting])
            .unwrap();
        let supervisor = Supervisor::temporary().await.unwrap();
        let (mut running, mut streamed) = (supervisor.start(job).await.unwrap(), String::new());
        while let Some(event) = running.next_event().await {
            if let EventKind::TextDelta { text, .. } = event.kind {
                streamed += &text;
            }
        }
        let wanted = format!("Ask {EMAIL}.");
        assert_eq!((&streamed, &running.wait().await.output), (&wanted, &wanted));
        let texts: Vec<_> =
            supervisor.messages("j").await.unwrap().iter().map(|it| it.text()).collect();
        assert_eq!(texts, [format!("I am {EMAIL}"), wanted]);
        assert!(!json!(supervisor.history("j").await.unwrap()).to_string().contains(EMAIL));
    }
}

#[tokio::test]
async fn a_structured_answer_is_checked_as_it_is_delivered() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let (number, text) = (json!({ "type": "integer" }), json!({ "pattern": "^415" }));
    for (answer, kind, redacted, wanted) in [
        (r#"{"phone": 4155552671}"#, &number, false, Some(r#"{"phone":4155552671}"#)),
        (r#"{"phone": [REDACTED:phone]}"#, &number, false, Some(r#"{"phone":4155552671}"#)),
        (r#"{"phone": "[REDACTED:phone]"}"#, &text, false, Some(r#"{"phone":"4155552671"}"#)),
        (r#"{"phone": "[REDACTED:phone]"}"#, &number, false, None),
        (r#"{"phone": 4155552671}"#, &number, true, None),
        (r#"{"phone": 4155552671}"#, &text, true, None),
    ] {
        let model = Watched::new(Script::new().say(answer).say(answer));
        let mut job = Job::new("My phone: 4155552671").custom_model(model.clone());
        let output = &mut job.settings.output;
        (output.schema, output.max_retries) = (Some(json!({ "properties": { "phone": kind } })), 1);
        output.redacted = redacted;
        let outcome = supervisor.run(job).await.unwrap();
        assert_eq!(
            (outcome.status == Status::Completed).then_some(&*outcome.output),
            wanted,
            "{answer}"
        );
        let was_sent = json!(model.requests()).to_string().contains("4155552671");
        assert!(answer.contains("415") || !was_sent, "{answer}");
    }
}

#[tokio::test]
async fn a_detector_and_a_tools_personal_fields_hide_what_no_rule_finds() {
    let mut manifest = Manifest::new("customer", SideEffect::None, "Finds a customer.");
    manifest.personal_fields = vec!["address".into()];
    let found = json!({ "plan": "gold", "homes": [{ "address": { "street": "1 Elm \"Row\"" } }] });
    let tool =
        Tool::new(manifest, move |_, _: Value| std::future::ready(Ok(found.clone()))).unwrap();
    let script =
        Script::new().call("customer", json!({})).say("[REDACTED:personal], [REDACTED:personal:2]");
    let (model, supervisor) = (Watched::new(script), Supervisor::temporary().await.unwrap());
    let names =
        |text: &str| text.match_indices("Kim Lee").map(|(at, it)| at..at + it.len()).collect();
    let job = Job::new("Where is Kim Lee?").id("j").tool(tool).detector(names);
    let outcome = supervisor.run(job.custom_model(model.clone())).await.unwrap();
    assert_eq!(outcome.output, "Kim Lee, 1 Elm \"Row\"");
    for seen in [json!(model.requests()), json!(supervisor.history("j").await.unwrap())] {
        let seen = seen.to_string();
        assert!(seen.contains("gold") && !seen.contains("Kim") && !seen.contains("Elm"), "{seen}");
    }

    let without = Job::new("t").custom_model(model).set(&["privacy.needs_detector=true"]).unwrap();
    assert!(supervisor.run(without).await.unwrap_err().to_string().contains("needs_detector"));
}
