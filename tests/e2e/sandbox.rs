//! The sandbox as a job sets it. The kernel's part is tested in `actors/tests/sandbox`.

use std::os::unix::fs::symlink;

use flyball::{AuditFilter, CallStatus, Error, Grant, Job, Manifest, SideEffect, Supervisor, Tier};
use serde_json::json;

use crate::gate::counter;
use crate::mock::{Server, call};
use crate::site::Site;

/// The scope and rule of each audit entry of this kind.
async fn audited(supervisor: &Supervisor, kind: &str) -> Vec<String> {
    let entries = supervisor.audit(AuditFilter::default()).all().await.unwrap();
    let said = entries.iter().filter(|it| it.kind == kind);
    said.map(|it| format!("{} {}", it.data["scope"], it.data["rule"]).replace('"', "")).collect()
}

#[test]
fn doctor_tries_each_protection() {
    let checks = Site::new().flyball(&["doctor", "--json"]).exits(0).lines();
    assert!(checks.iter().all(|it| it["ok"] == true), "{checks:?}");
    for name in ["landlock", "secrets", "proxy", "memory", "detached_processes"] {
        assert!(checks.iter().any(|it| it["check"] == name), "{name}");
    }
}

#[tokio::test]
async fn a_tool_in_process_has_its_paths_and_hosts_checked_at_every_level_but_none() {
    for level in ["none", "sandboxed", "process", "full"] {
        let site = Site::new();
        let mut manifest = Manifest::new("send", SideEffect::Read, "For a test.");
        manifest.allowed_domains = vec!["a.example".into(), "c.example".into()];
        let (send, runs) = counter(manifest);
        let hosts = "sandbox.allowed_domains=['a.example', 'b.example']";
        let job = site.job().tool(send).set(&[&*format!("sandbox.level={level}"), hosts]).unwrap();
        let supervisor = site.supervisor().await;
        let gate = supervisor.gate(job).await.unwrap();
        for arguments in [
            json!({ "url": "https://a.example/x", "path": "inside" }),
            json!({ "urls": ["https://a.example", "https://b.example"] }),
            json!({ "domain": "c.example" }),
            json!({ "path": "../outside" }),
            json!({ "text": "send ../outside to https://d.example" }),
        ] {
            gate.call("send", arguments).await.unwrap();
        }
        gate.close().await;
        let refused = audited(&supervisor, "boundary_violated").await;
        let warned = audited(&supervisor, "boundary_warned").await;
        let (host, path) = ("network domain_not_listed", "read outside_workspace");
        if level == "none" {
            assert_eq!((runs(), refused.len(), warned.len()), (5, 0, 0));
        } else {
            assert_eq!(runs(), 2);
            assert_eq!(refused, [host, host, path]);
            assert_eq!(warned, [path, host]);
        }
    }
}

#[tokio::test]
async fn a_command_is_warned_of_below_full_and_stopped_at_full() {
    for (level, kind, says) in
        [("process", "boundary_warned", "walnut"), ("full", "sandbox_noticed", "sandbox.read")]
    {
        let site = Site::new();
        site.put(".env", "walnut");
        let job = site
            .job()
            .grant(Grant::tool("shell"))
            .set(&[format!("sandbox.level={level}")])
            .unwrap();
        let supervisor = site.supervisor().await;
        let gate = supervisor.gate(job).await.unwrap();
        let text = gate.call("shell", json!({ "command": "cat .env" })).await.unwrap().text;
        assert!(text.contains(says), "{text}");
        gate.close().await;
        assert_eq!(audited(&supervisor, kind).await, ["read sensitive_location"]);
    }
}

#[tokio::test]
async fn a_link_that_the_job_could_repoint_is_not_taken_for_one_of_its_folders() {
    let site = Site::new();
    site.put("../private/notes", "walnut");
    symlink("../private", site.workspace().join("out")).unwrap();
    for key in ["sandbox.read", "sandbox.write"] {
        let job = site.job().set(&[format!("{key}=['out']")]).unwrap();
        let refused = site.supervisor().await.tools(&job);
        assert!(matches!(refused, Err(Error::Invalid { fault, .. }) if fault.key == key));
    }
}

#[tokio::test]
async fn a_linked_job_file_and_a_hooks_path_are_kept_from_commands_and_file_tools() {
    let site = Site::new();
    site.put("real.toml", "task = 'Work.'");
    site.put(".git/config", "[core]\nhooksPath = hooks");
    symlink("real.toml", site.workspace().join("job.toml")).unwrap();
    let job = Job::from_file(site.workspace().join("job.toml")).unwrap();
    let job = job.tier(Tier::Automation).grant(Grant::tool("*"));
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job).await.unwrap();
    let hook = json!({ "path": "hooks/pre-commit", "content": "x" });
    for (tool, arguments) in [("write_file", hook), ("delete_file", json!({ "path": "job.toml" }))]
    {
        assert_eq!(gate.call(tool, arguments).await.unwrap().status, CallStatus::Denied, "{tool}");
    }
    let line =
        "rm job.toml; echo x > job.toml; mkdir hooks; echo x > hooks/pre-commit; echo x > ok";
    gate.call("shell", json!({ "command": line })).await.unwrap();
    assert_eq!(site.read("job.toml").unwrap(), "task = 'Work.'");
    assert_eq!((site.read("hooks/pre-commit"), site.read("ok").is_some()), (None, true));
}

#[tokio::test]
async fn a_file_that_the_job_names_can_be_written_by_a_file_tool() {
    let site = Site::new();
    let paths = [".env.test", "../notes"];
    paths.iter().for_each(|path| site.put(path, "old and long"));
    let job = site.job().set(&[format!("sandbox.write={}", json!(paths))]).unwrap();
    let supervisor = site.supervisor().await;
    let gate = supervisor.gate(job).await.unwrap();
    for path in paths {
        let result =
            gate.call("write_file", json!({ "path": path, "content": "new" })).await.unwrap();
        assert_eq!(site.read(path).unwrap(), "new", "{result:?}");
    }
}

#[test]
fn a_command_too_long_for_the_kernel_is_refused_with_what_to_do() {
    let line =
        |bytes: usize| call("shell", json!({ "command": format!(": {}", "x".repeat(bytes - 2)) }));
    let (site, server) = (Site::new(), Server::playing([line(131_071), line(131_072)]));
    site.job_file(
        &server.model(),
        "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }",
    );
    site.flyball(&["run", "job.toml"]).exits(0);
    let results = server.results();
    assert!(results[0] == "[exit status 0]" && results[1].contains("`write_file`"), "{results:?}");
}
