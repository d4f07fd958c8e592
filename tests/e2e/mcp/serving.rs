//! `flyball mcp`, as a client sees it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::*;
use crate::site::wait_for;

/// A client of the current revision, which has no handshake.
struct Client {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    sent: u64,
}

impl Client {
    fn start(site: &Site, job: &str) -> Self {
        site.put("../job.toml", format!("workspace = 'work'\n{job}"));
        let mut child = site.command(&["mcp", "job.toml"]).stdin(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child, sent: 0 }
    }

    fn send(&mut self, method: &str, mut params: Value) {
        self.sent += 1;
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let request =
            json!({ "jsonrpc": "2.0", "id": self.sent, "method": method, "params": params });
        writeln!(self.child.stdin.as_ref().unwrap(), "{request}").unwrap();
    }

    fn result(&mut self) -> Value {
        serde_json::from_str::<Value>(&self.lines.next().unwrap().unwrap()).unwrap()["result"]
            .take()
    }

    /// Whether the call failed, and its text.
    fn call(&mut self, name: &str, arguments: Value) -> (bool, String) {
        self.send("tools/call", json!({ "name": name, "arguments": arguments }));
        let result = self.result();
        (result["isError"] == true, result["content"][0]["text"].as_str().unwrap().into())
    }

    fn close(self) -> Ran {
        self.child.wait_with_output().unwrap().into()
    }
}

#[test]
fn a_client_gets_the_jobs_tools_behind_its_boundary_scanner_budget_and_audit() {
    let site = Site::new();
    let key = format!("ghp_{}", "a1B2c3D4e5F6".repeat(3));
    site.put("a.txt", format!("apple {key}"));
    let mut client =
        Client::start(&site, "policy.tier = 'assistant'\nbudget.max_total_tool_calls = 3");
    client.send("tools/list", json!({}));
    let tools = client.result()["tools"].as_array().unwrap().clone();
    assert!(tools.iter().any(|it| it["name"] == "read_file"));
    assert!(tools.iter().all(|it| it["annotations"]["readOnlyHint"] == true));

    let (failed, text) = client.call("read_file", json!({ "path": "a.txt" }));
    assert!(!failed && text.contains("apple") && !text.contains(&key), "{text}");
    assert!(client.call("read_file", json!({ "path": "../job.toml" })).0);
    assert!(client.call("write_file", json!({ "path": "b.txt", "content": "" })).0);
    let (failed, text) = client.call("read_file", json!({ "path": "a.txt" }));
    assert!(failed && text.contains("max_total_tool_calls"), "{text}");
    client.close().exits(3);
    assert_eq!(site.read("b.txt"), None);
    says(&site.flyball(&["audit", "--json"]).out, &["a.txt", "b.txt"]);
}

#[test]
fn a_call_waits_for_flyball_approve_while_reads_go_on() {
    let site = Site::new();
    let mut client = Client::start(&site, "");
    let write = json!({ "name": "write_file", "arguments": { "path": "b.txt", "content": "x" } });
    client.send("tools/call", write);
    let request = wait_for("a request", || site.flyball(&["approvals", "--json"]).lines().pop());
    assert!(!client.call("list_dir", json!({ "path": "." })).1.contains("b.txt"));
    site.flyball(&["approve", request["id"].as_str().unwrap()]).exits(0);
    assert_eq!(client.result()["isError"], false);
    assert_eq!(site.read("b.txt").unwrap(), "x");
    says(&client.close().exits(0).err, &["flyball approve"]);
}

#[test]
fn a_client_that_sends_only_noise_ends_the_job_in_order() {
    let site = Site::new();
    let client = Client::start(&site, "");
    writeln!(client.child.stdin.as_ref().unwrap(), "not JSON").unwrap();
    client.close().exits(0);
    assert_eq!(site.flyball(&["jobs", "--json"]).last()["status"], "completed");
}

#[test]
fn finish_is_left_out_with_a_warning_so_the_work_in_a_fresh_copy_stays() {
    let site = Site::new();
    let job = "fresh = 'copy'\npolicy.tier = 'automation'\nfinish = [{ command = 'true' }]";
    let mut client = Client::start(&site, job);
    assert!(!client.call("write_file", json!({ "path": "a.txt", "content": "" })).0);
    says(&client.close().exits(0).err, &["`finish` is left out"]);
    let copy = site.flyball(&["jobs", "--json"]).last()["workspace"].take();
    assert!(std::path::Path::new(copy.as_str().unwrap()).join("a.txt").exists());
}

#[test]
fn a_call_that_is_cancelled_while_it_asks_is_withdrawn_and_never_runs() {
    let site = Site::new();
    site.put("a.txt", "apple");
    let mut client = Client::start(&site, "approval.timeout = '1h'\npolicy.tier = 'automation'");
    client.send("tools/call", json!({ "name": "delete_file", "arguments": { "path": "a.txt" } }));
    let open = || site.flyball(&["approvals", "--json"]).lines().pop();
    let request = wait_for("a request", open);
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    writeln!(client.child.stdin.as_ref().unwrap(), "{cancel}").unwrap();
    wait_for("its withdrawal", || open().is_none().then_some(()));
    assert_ne!(site.flyball(&["approve", request["id"].as_str().unwrap()]).code, Some(0));
    client.close().exits(0);
    assert_eq!(site.read("a.txt").unwrap(), "apple");
}
