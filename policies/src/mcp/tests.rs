use proptest::prelude::*;

use super::*;
use crate::manifest::Contract;

fn declared(fields: Value) -> Declaration {
    serde_json::from_value(fields).unwrap()
}

#[test]
fn annotations_set_the_side_effect_and_their_absence_is_the_worst() {
    let read = |annotations| {
        let it = declared(json!({ "name": "a", "annotations": annotations })).manifest("s");
        (it.side_effect, it.open_world, it.idempotent)
    };
    assert_eq!(read(Value::Null), (SideEffect::Destructive, true, false));
    assert_eq!(read(json!({ "readOnlyHint": "true" })), (SideEffect::Destructive, true, false));
    assert_eq!(read(json!({ "readOnlyHint": true })), (SideEffect::Read, true, false));
    let mild = json!({ "destructiveHint": false, "openWorldHint": false, "idempotentHint": true });
    assert_eq!(read(mild), (SideEffect::Write, false, true));
}

#[test]
fn a_name_that_fits_is_kept_and_any_other_ends_in_a_digest() {
    assert_eq!(offered_name("notes", "notes_add"), "notes__notes_add");
    assert_eq!(offered_name("notes", "notes.add"), "notes__notes_add_e1253ccd");
    assert!(offered_name("w", "getWeather").starts_with("w__get_weather_"));
    let long = |end| offered_name(&"s".repeat(25), &format!("{}{end}", "t".repeat(49)));
    assert_eq!(long('a').len(), 64);
    assert_ne!(long('a'), long('b'));
}

#[test]
fn a_tool_cannot_take_the_name_that_was_made_for_another() {
    let made = offered_name("s", "a.b");
    assert_ne!(offered_name("s", made.strip_prefix("s__").unwrap()), made);
}

#[test]
fn one_servers_prefix_is_never_the_start_of_anothers() {
    assert!(is_server_name("my_notes2"));
    for name in ["", "a__b", "a_", "My", "a-b", "2a", &"a".repeat(41)] {
        assert!(!is_server_name(name), "{name}");
    }
}

proptest! {
    #[test]
    fn any_two_tools_get_valid_and_different_names(a in "[aA._é-]{0,4}|.{0,128}", b in "[aA._é-]{0,4}") {
        let manifest = |name| declared(json!({ "name": name })).manifest("server");
        prop_assert!(Contract::new(manifest(&a)).is_ok());
        prop_assert_eq!(manifest(&a).name == manifest(&b).name, a == b);
    }
}

#[test]
fn structured_content_is_kept_unless_the_text_repeats_it() {
    let shown = |text: &str, structured| {
        let content = json!([{ "type": "text", "text": text }]);
        render(&json!({ "content": content, "structuredContent": structured })).unwrap()
    };
    assert_eq!(shown("full", json!({ "saved": 0 })), "full\nStructured content: {\"saved\":0}");
    assert_eq!(shown("x", json!([1])), "x\nStructured content: [1]");
    assert_eq!(shown("{ \"a\": 1 }", json!({ "a": 1 })), "{ \"a\": 1 }");
    assert_eq!(shown("hi", json!({ "result": "hi" })), "hi");
    assert!(shown(&"x".repeat(60_000), json!(7)).starts_with("Structured content: 7\n"));
}

#[test]
fn content_that_is_not_text_is_named() {
    let content = json!([
        { "type": "image", "mimeType": "image/png", "data": "AAAAAA==" },
        { "type": "resource", "resource": { "uri": "a:b", "text": "hello" } },
        { "type": "resource_link", "name": "log", "uri": "a:c" },
        { "type": "new" },
    ]);
    assert_eq!(
        render(&json!({ "content": content })).unwrap(),
        "[image: image/png, 4 bytes, not shown]\n[resource a:b]\nhello\n[resource log: a:c]\n{\"type\":\"new\"}"
    );
    assert_eq!(render(&json!("no object")), None);
}
