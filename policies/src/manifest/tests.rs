use super::*;

fn full() -> Manifest {
    let mut manifest = Manifest::new("send_note", SideEffect::Write, "Sends a note.");
    manifest.confirmation = Confirmation::FirstTime;
    manifest.timeout = Some(Duration::from_millis(1500));
    manifest.allowed_paths = vec!["notes/**".into()];
    manifest.depends_on = vec!["read_file".into()];
    manifest.metadata.insert("owner".into(), json!({ "team": "support" }));
    manifest.input_schema = json!({ "type": "object", "properties": { "to": { "type": "string" } }, "required": ["to"] });
    manifest.output_schema = Some(json!({ "type": "integer" }));
    manifest
}

#[test]
fn a_manifest_survives_both_formats() {
    assert_eq!(Manifest::from_toml(&full().to_toml().unwrap()).unwrap(), full());
    assert_eq!(Manifest::from_json(&full().to_json()).unwrap(), full());
}

#[test]
fn each_invalid_field_is_named() {
    let cases = [
        ("name", json!("SendNote")),
        ("name", json!("n".repeat(65))),
        ("version", json!("1.0")),
        ("description", json!(" ")),
        ("side_effect", json!("wrote")),
        ("timeout", json!(0)),
        ("max_output_bytes", json!(50_001)),
        ("depends_on", json!(["send_note"])),
        ("allowed_paths", json!(["a/[b"])),
        ("input_schema", json!({ "type": "string" })),
        ("input_schema", json!({ "type": "object", "required": 3 })),
        ("output_schema", json!({ "$ref": "https://example.com/elsewhere.json" })),
        ("colour", json!("red")),
    ];
    for (key, value) in cases {
        let mut written = json!(full());
        written[key] = value;
        assert_eq!(Manifest::from_json(&written.to_string()).unwrap_err().key, key);
    }
}

#[test]
fn a_bad_argument_is_named_and_not_quoted() {
    let contract = Contract::new(full()).unwrap();
    assert!(contract.check_input(&json!({})).unwrap_err().contains("\"to\""));
    let wrong = contract.check_input(&json!({ "to": 98765 })).unwrap_err();
    assert!(wrong.contains("`to`") && !wrong.contains("98765"), "{wrong}");
    assert!(contract.check_output(&json!("seven")).is_err());
}

#[test]
fn paths_are_found_by_name_unless_the_manifest_lists_them() {
    let arguments = json!({ "path": "a", "paths": ["b"], "to_path": "c", "file": "d" });
    let mut manifest = full();
    let found = |manifest: &Manifest| {
        manifest.paths_in(&arguments).map(|(_, path)| path).collect::<String>()
    };
    assert_eq!(found(&manifest), "abc");
    manifest.path_arguments = Some(vec!["file".into()]);
    assert_eq!(found(&manifest), "d");
}
