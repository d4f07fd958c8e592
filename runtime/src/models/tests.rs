use std::path::Path;

use serde_json::json;

use super::connect::Connected;
use super::error::ConnectError;
use super::stub::{KEY, Stub, calls, request, round};
use super::*;
use crate::door::{Model, ModelError};
use crate::net::http::Http;

fn settings(toml: &str) -> ModelSettings {
    toml::from_str(toml).unwrap()
}

fn connected(toml: &str, folder: &Path) -> Result<Connected, ConnectError> {
    let mut settings = settings(&format!("name = 'm'\nbase_url = 'http://127.0.0.1:1'\n{toml}"));
    settings.anchor(folder);
    connect(&settings, &Http::default())
}

#[test]
fn settings_survive_being_stored() {
    let written = settings(
        "provider = 'VLLM'\nname = 'm'\napi_key = 'ENV: K'\ntimeout = '90s'\nlocality = 'LOCAL'\n\
         reasoning_effort = 'high'\nprice = { input = 3, output = 15.5 }\nbody = { seed = 1 }\n\
         headers = { X-Title = 'Mine', X-Api-Key = 'file:k' }",
    );
    assert_eq!(written.api_key.as_ref().unwrap().variable(), Some("K"));
    assert_eq!(serde_json::from_value::<ModelSettings>(json!(written)).unwrap(), written);
    assert_eq!(settings(&toml::to_string(&written).unwrap()), written);
    assert_eq!((written.validate(), written.warnings("model")), (Ok(()), vec![]));
    let unknown = toml::from_str::<ModelSettings>("name = 'm'\nmodle = 1").unwrap_err().to_string();
    assert!(unknown.contains("line 2") && unknown.contains("`modle`"), "{unknown}");
}

#[test]
fn a_faulty_setting_is_named() {
    for (line, key) in [
        ("provider = 'script'", "script"),
        ("base_url = 'localhost:8080'", "base_url"),
        ("base_url = 'https://me:word@example.com'", "base_url"),
        ("base_url = 'https://example.com/?api_key=word'", "base_url"),
        ("context_tokens = 0", "context_tokens"),
        ("max_output_tokens = 0", "max_output_tokens"),
        ("timeout = 0", "timeout"),
        ("temperature = nan", "temperature"),
        ("top_p = 90", "top_p"),
        ("price = { input = 1, output = 1, cache_read = -1 }", "price"),
        ("price = { input = 1e300, output = 1 }", "price"),
        ("api_key = '${MY_KEY}'", "api_key"),
        ("api_key = 'OPENAI_API_KEY'", "api_key"),
        ("headers = { 'two words' = 'x' }", "headers"),
        ("headers = { Content-Length = '1' }", "headers"),
        ("body = { messages = [] }", "body"),
        ("body = { max_tokens = 9000 }", "body"),
        ("body = { options = { num_predict = -1 } }", "body"),
    ] {
        assert_eq!(settings(&format!("name = 'm'\n{line}")).validate().unwrap_err().key, key);
    }
    assert_eq!(ModelSettings::default().validate().unwrap_err().key, "name");
}

#[test]
fn a_small_context_lowers_the_output_limit_and_says_so() {
    let small = settings("context_tokens = 2048");
    assert_eq!(small.output_limit(), 512);
    assert!(small.warnings("model")[0].contains("512"));
}

#[test]
fn a_raw_key_is_warned_of_and_never_stored_or_shown() {
    for (line, key) in [
        (format!("api_key = '{KEY}'"), "api_key"),
        (format!("headers = {{ Authorization = 'Bearer {KEY}' }}"), "headers"),
    ] {
        assert_eq!(connected(&line, Path::new("")).unwrap().secrets, [KEY]);
        let raw = settings(&format!("name = 'm'\nbase_url = 'http://127.0.0.1:1'\n{line}"));
        let shown = format!("{} {raw:?} {}", json!(raw), raw.warnings("model")[0]);
        assert!(!shown.contains(KEY), "{shown}");
        let resumed = serde_json::from_value(json!(raw)).unwrap();
        let error = connect(&resumed, &Http::default()).unwrap_err();
        assert!(error.key == key && error.message.contains("set it again"), "{error}");
    }
}

#[test]
fn a_key_is_fetched_as_people_save_it_or_its_absence_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    save("key", &format!("\u{feff}{KEY}\r\n"));
    save("empty", "\n");
    save("two", &format!("{KEY}\nmore"));
    save("odd", &format!("{KEY}\u{200b}"));
    save("huge", &KEY.repeat(2000));
    let fetch = |source| connected(&format!("api_key = '{source}'"), folder.path());
    assert_eq!(fetch("file:key").unwrap().secrets, [KEY]);
    assert_eq!(fetch("env:CARGO_PKG_NAME").unwrap().secrets, ["flyball"]);
    for (source, why) in [
        ("env:FLYBALL_NO_SUCH_KEY", "FLYBALL_NO_SUCH_KEY is not set"),
        ("file:absent", "absent"),
        ("file:.", "not a regular file"),
        ("file:empty", "is empty"),
        ("file:two", "several lines"),
        ("file:odd", "ASCII"),
        ("file:huge", "larger"),
    ] {
        let error = fetch(source).unwrap_err().to_string();
        assert!(error.starts_with("model.api_key") && error.contains(why), "{error}");
        assert!(!error.contains(KEY));
    }
}

#[tokio::test]
async fn a_providers_usual_key_goes_only_to_its_own_address() {
    assert_eq!(
        settings("provider = 'groq'").key_source().unwrap().variable(),
        Some("GROQ_API_KEY")
    );
    let stub = Stub::with(Provider::OpenAi, |it| {
        it.api_key = None;
        it.headers.insert("X-Title".into(), "Mine".into());
        it.base_url = Some(format!("{}/chat/completions/?api-version=1", it.endpoint()));
    });
    let head = stub.await.sent_for(&[]).await.head;
    assert!(head.starts_with("POST /base/chat/completions?api-version=1 "), "{head}");
    assert!(head.contains("x-title: Mine") && !head.contains("authorization"), "{head}");
}

#[tokio::test]
async fn a_script_answers_by_the_history_until_it_runs_out() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}[[reply]]\r\ncalls = [{ tool = 'read', arguments = { n = 1 } }]\r\n[[reply]]\r\ntext = 'Done.'";
    std::fs::write(folder.path().join("s.toml"), text).unwrap();
    let file = connected("provider = 'script'\nscript = 's.toml'", folder.path()).unwrap().model;
    let built = Script::new().call("read", json!({ "n": 1 })).say("Done.");
    for model in [&*file, &built as &dyn Model] {
        let mut shown = String::new();
        let first = model.reply(&request(&["Go.".into()]), &mut shown).await.unwrap();
        assert_eq!(calls(&first), json!([["", "read", { "n": 1 }]]));
        let mut history = round(first.message);
        model.reply(&request(&history), &mut shown).await.unwrap();
        history.push(model.reply(&request(&history), &mut shown).await.unwrap().message);
        assert_eq!(shown, "Done.Done.");
        let end = model.reply(&request(&history), &mut shown).await;
        assert!(matches!(end, Err(ModelError::Permanent(why)) if why.contains("reply 3 of 2")));
    }
}

#[test]
fn a_faulty_script_is_refused_with_the_place() {
    let deep = format!("b = {}", "{ a.a.a = ".repeat(30));
    assert!(Script::parse(&deep).unwrap_err().contains("80 levels"));
    assert!(Script::parse("[[reply]]\ntxt = 'a'").unwrap_err().contains("line 2"));
    assert!(Script::parse("[[reply]]\ntext = 'a'\n[[reply]]").unwrap_err().contains("reply 2"));
}
