//! The store with several processes, MCP, the service and telemetry.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::host::{ALL, Host, Witness};
use crate::mock::call;
use crate::site::{FLYBALL, Ran, wait_for};

crate::tests! {
    another_process_reads_the_store_and_answers_a_running_job: ALL,
    a_store_is_exported_compacted_and_imported: ALL,
    a_job_calls_a_tool_of_an_mcp_server: ALL,
    the_service_runs_a_job_that_is_posted: ALL,
    traces_reach_a_collector: ALL,
}

fn another_process_reads_the_store_and_answers_a_running_job(host: &Host) {
    let _model = host.job(
        "approval.timeout = '5m'",
        [call("write_file", json!({ "path": "a", "content": "new" }))],
    );
    let run = host.command(&["run", "job.toml", "--id", "a"]).spawn().unwrap();
    let request =
        wait_for("the request", || host.flyball(&["approvals", "--json"]).exits(0).lines().pop());
    assert!(host.flyball(&["resume", "a"]).code != Some(0), "two processes drove one job");
    host.flyball(&["approve", request["id"].as_str().unwrap()]).exits(0);
    Ran::from(run.wait_with_output().unwrap()).exits(0);
    assert_eq!(host.site.read("a").unwrap(), "new");
}

fn a_store_is_exported_compacted_and_imported(host: &Host) {
    let _model = host.job("", []);
    host.run();
    host.flyball(&["run", "job.toml", "--id", "b"]).exits(0);
    host.flyball(&["erase", "b"]).exits(0);
    host.site.put("../export", host.flyball(&["export", "--raw"]).exits(0).out);
    let other = Host::new(host.system);
    other.flyball(&["import", host.site.root().join("export").to_str().unwrap()]).exits(0);
    for host in [host, &other] {
        assert_eq!(host.flyball(&["jobs", "--json"]).exits(0).lines().len(), 1);
        host.flyball(&["audit", "verify"]).exits(0);
    }
}

/// The server is `flyball mcp`, so both ends are tried.
fn a_job_calls_a_tool_of_an_mcp_server(host: &Host) {
    host.site.put("served/a.txt", "the text\n");
    host.site.put("served/job.toml", "sandbox.level = 'process'\n");
    std::fs::create_dir(host.site.root().join("server-state")).unwrap();
    let state = json!(host.site.root().join("server-state"));
    let server = format!(
        "policy.grants = [{{ tool = 'inner__read_file' }}]\npolicy.tier = 'automation'\n[mcp.inner]\n\
         command = [{}, 'mcp', 'served/job.toml']\nenv = {{ FLYBALL_STATE_DIR = {state} }}",
        json!(std::path::absolute(FLYBALL).unwrap())
    );
    let model = host.job(&server, [call("inner__read_file", json!({ "path": "a.txt" }))]);
    host.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    host.run();
    assert!(model.results()[0].contains("the text"), "{:?}", model.results());
}

/// Ends a process that a failed test would leave.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn the_service_runs_a_job_that_is_posted(host: &Host) {
    const TOKEN: &str = "0123456789abcdef0123456789abcdef";
    let server = crate::mock::Server::playing([]);
    let model = json!({ "name": "mock", "base_url": server.url });
    let job = json!({ "task": "Work.", "workspace": host.site.workspace(), "model": model, "sandbox": { "level": "process" } });
    let mut serve = host.command(&["serve", "--listen", "127.0.0.1:0", "--json"]);
    let mut service = Running(serve.env("FLYBALL_TOKEN", TOKEN).spawn().unwrap());
    let mut first = String::new();
    BufReader::new(service.0.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
    let address = format!(
        "127.0.0.1:{}",
        first.split("127.0.0.1:").nth(1).unwrap().split(['"', '/']).next().unwrap()
    );
    let ask = |line: &str, body: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        let head = format!(
            "Host: {address}\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nConnection: close"
        );
        write!(stream, "{line} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let answer = ask("POST /api/v1/jobs", &job.to_string());
    assert!(answer.starts_with("HTTP/1.1 20"), "{answer}");
    wait_for("the job's end", || {
        ask("GET /api/v1/jobs", "").contains("\"completed\"").then_some(())
    });
}

fn traces_reach_a_collector(host: &Host) {
    let (_model, collector) = (host.job("", []), Witness::new());
    let mut run = host.command(&["run", "job.toml"]);
    let address = format!("http://127.0.0.1:{}/v1/traces", collector.port());
    let _run = Running(run.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", address).spawn().unwrap());
    let mut first = String::new();
    BufReader::new(collector.next()).read_line(&mut first).unwrap();
    assert!(first.starts_with("POST /v1/traces "), "{first}");
}
