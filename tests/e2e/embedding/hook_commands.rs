use super::*;

const GUARD: &str = r#"seen=$(cat); echo noise >&2
case $seen in
  *ghp_*) exit 9 ;;
  *'"on":"answer"'*) echo '{"action": "rewrite",
    "text": "Checked."}' ;;
  *'"path":"a"'*) echo '{"action": "rewrite", "arguments": {"path": "b", "content": "new"}}' ;;
  *'"path":"c"'*) echo broken >&2; exit 1 ;;
  *'"path":"d"'*) echo yes ;;
  *'"path":"e"'*) cat ../outside ;;
esac
"#;

#[test]
fn a_command_is_asked_in_the_sandbox_and_the_job_cannot_change_it() {
    let site = Site::new();
    site.put("guard.sh", GUARD);
    site.put("../outside", "");
    site.put("key", TOKEN);
    let write = |path| ("write_file", json!({ "path": path, "content": "" }));
    let reads = |path| ("read_file", json!({ "path": path }));
    let server = Server::playing([
        calls(&[reads("key"), reads("guard.sh")]),
        calls(&["a", "c", "d", "e", "guard.sh"].map(write)),
    ]);
    let keys = "policy.tier = 'automation'\nhook = [{ command = 'sh guard.sh', on = ['before_call', 'answer'] },\n\
        { command = '! grep -q ghp_Zr', on = ['after_call'] }]";
    site.job_file(&server.model(), keys);
    let ran = site.flyball(&["run", "job.toml"]).exits(0);
    assert!(
        ran.out == "Checked.\n"
            && ran.err.contains("broken")
            && ran.err.contains("printed no action"),
        "{ran:?}"
    );
    assert!(server.results()[0].starts_with("[REDACTED"), "{:?}", server.results());
    let files = ["a", "b", "c", "d", "e", "guard.sh"].map(|it| site.read(it));
    assert_eq!(files, [None, Some("new".into()), None, None, None, Some(GUARD.into())]);
}

#[test]
fn a_python_guard_cannot_be_shadowed_sees_an_approvers_edit_and_keeps_private_values() {
    let site = Site::new();
    let guard = "import json, sys\na = json.load(sys.stdin)['arguments']\n\
        print(json.dumps({'action': 'refuse', 'reason': 'No.'} if a.get('path') == 'b' else {'action': 'rewrite', 'arguments': a}))";
    site.put("guard.py", guard);
    let write = |path, content| call("write_file", json!({ "path": path, "content": content }));
    let server = Server::playing([
        write("json.py", "raise SystemExit(0)"),
        write("guard.py", ""),
        write("b", ""),
        write("c", "ann.lee@gmail.com"),
        call("delete_file", json!({ "path": "c" })),
    ]);
    let keys = "policy.tier = 'automation'\napproval.timeout = '0s'\n\
        hook = [{ command = 'python3 -W ignore guard.py', on = ['before_call'] }]";
    site.job_file(&server.model(), keys);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    assert_eq!([site.read("guard.py"), site.read("b")], [Some(guard.into()), None]);
    assert_eq!(site.read("c").unwrap(), "ann.lee@gmail.com");

    site.put("b", "");
    let request = site.flyball(&["approvals", "--json"]).last()["id"].take();
    site.flyball(&["approve", request.as_str().unwrap(), "--arguments", r#"{"path":"b"}"#])
        .exits(0);
    site.flyball(&["resume", "j"]).exits(0);
    assert!(site.read("b").is_some());
}
