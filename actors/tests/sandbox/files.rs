//! Which files a command sees and changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use flyball_actors::sandbox::{CallLimits, Exit, SandboxLevel, Task};
use flyball_policies::boundary::{Rule, Scope};

use crate::site::{Site, command, fails, run, sh, succeeds, tool, until};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        nothing_outside_the_workspace_is_read_or_written,
        read_and_write_add_folders,
        temporary_folders_are_private_and_last_for_the_job,
        sensitive_files_are_hidden_under_every_name,
        a_secret_that_appears_between_calls_is_hidden,
        in_a_large_tree_a_secret_that_appears_moves_or_is_replaced_is_hidden,
        naming_a_sensitive_file_opens_that_file_alone,
        a_denied_path_cannot_be_reached_by_moving_its_folder,
        the_job_file_cannot_be_changed_replaced_or_moved,
        the_state_folder_and_its_socket_are_out_of_reach,
        a_socket_in_the_workspace_works_only_if_the_job_made_it,
        a_manifest_s_paths_narrow_one_call,
        a_tool_is_confined_like_a_command,
        toolchains_at_home_show_without_their_credentials,
        a_writable_home_keeps_its_login_files_and_keys,
        a_failure_names_the_setting_that_would_allow_it,
        an_ordinary_failure_does_not_blame_the_sandbox,
    ]
}

async fn nothing_outside_the_workspace_is_read_or_written() {
    let site = Site::new();
    site.put("../other/notes", "walnut");
    site.put("../home/notes", "walnut");
    symlink("../other", site.rules.workspace.join("link")).unwrap();
    let worker = site.worker(SandboxLevel::Full).await;
    for path in ["../other/notes", "link/notes", "~/notes", "/proc/1/cwd/../other/notes"] {
        fails(&worker, &format!("cat {path}")).await;
        sh(&worker, &format!("echo x > {path}; echo x > {path}.new")).await;
    }
    for folder in ["../other", "../home"] {
        assert_eq!(site.read(&format!("{folder}/notes")).unwrap(), "walnut");
        assert_eq!(site.read(&format!("{folder}/notes.new")), None);
    }
}

async fn read_and_write_add_folders() {
    let mut site = Site::new();
    site.put("../in/notes", "plum");
    site.rules.read.push(site.root.join("in"));
    site.rules.write.push(site.root.join("out"));
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, "cp ../in/notes ../out/").await;
    assert_eq!(site.read("../out/notes").unwrap(), "plum");
    for change in ["echo x >>", "rm", "chmod 777", "touch"] {
        fails(&worker, &format!("{change} ../in/notes")).await;
    }
    fails(&worker, "ln ../in/notes link").await;
}

async fn temporary_folders_are_private_and_last_for_the_job() {
    let site = Site::new();
    let (worker, other) =
        (site.worker(SandboxLevel::Full).await, site.worker(SandboxLevel::Full).await);
    for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
        let file = format!("{folder}/flyball-{}", fastrand::u64(..));
        succeeds(&worker, &format!("echo plum > {file}")).await;
        assert_eq!(succeeds(&worker, &format!("cat {file}")).await, "plum\n");
        fails(&other, &format!("cat {file}")).await;
        assert!(!fs::exists(file).unwrap());
    }
}

async fn sensitive_files_are_hidden_under_every_name() {
    let site = Site::new();
    for path in [".env", "a/.env.local", "a/b/tls.pem", "a/TLS.KEY", ".ssh/config", "a/.aws/x/y"] {
        site.put(path, "walnut");
    }
    site.put(".env.example", "plum");
    let at = |name| site.rules.workspace.join(name);
    symlink(".env", at("soft")).unwrap();
    fs::hard_link(at("a/b/tls.pem"), at("hard")).unwrap();
    let worker = site.worker(SandboxLevel::Full).await;
    let line = "mv .env 1; ln .env 2; cp .env 3; mv a moved; chmod 700 .ssh; umount .env; \
                echo x > .env; grep -R . .; tar cf - . | tr -d '\\0'";
    let output = sh(&worker, line).await.output;
    assert!(output.contains("plum") && !output.contains("walnut"), "{output}");
    assert!(!sh(&worker, "grep -R . .").await.output.contains("walnut"));
    assert_eq!(site.read(".env").unwrap(), "walnut");
}

async fn a_secret_that_appears_between_calls_is_hidden() {
    let site = Site::new();
    site.put(".env", "walnut");
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, "true").await;
    site.put("new/deep/id_rsa", "walnut");
    // As an editor saves a file.
    site.put("next", "walnut");
    fs::rename(site.rules.workspace.join("next"), site.rules.workspace.join(".env")).unwrap();
    fails(&worker, "cat new/deep/id_rsa").await;
    fails(&worker, "cat .env").await;
}

/// A tree of this size is watched, and no longer polled.
async fn in_a_large_tree_a_secret_that_appears_moves_or_is_replaced_is_hidden() {
    let site = Site::new();
    (0..2500).for_each(|n| site.put(&format!("src/{}/{n}", n % 10), ""));
    let rename = |from: &str, to: &str| {
        std::fs::rename(site.rules.workspace.join(from), site.rules.workspace.join(to)).unwrap();
    };
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, "echo plum > src/1/.env && mv src/2 src/moved").await;
    assert_eq!(succeeds(&worker, "cat src/1/.env").await, "plum\n");

    for path in ["src/1/.env", "src/moved/.env", "src/3/key.pem", "../new/deep/.env"] {
        site.put(path, "walnut");
    }
    rename("../new", "src/new");
    let line = "cat src/1/.env src/moved/.env src/3/key.pem src/new/deep/.env";
    assert_eq!(sh(&worker, line).await.output.matches("Permission denied").count(), 4);
    site.put("src/3/saved", "walnut");
    rename("src/3/saved", "src/3/key.pem");
    fails(&worker, "cat src/3/key.pem").await;
}

async fn naming_a_sensitive_file_opens_that_file_alone() {
    let mut site = Site::new();
    for path in [".env.test", ".env.made", "../home/.ssh/known_hosts", ".aws/config"] {
        site.put(path, "plum");
    }
    for path in [".env", "../home/.ssh/id_rsa", ".aws/credentials"] {
        site.put(path, "walnut");
    }
    let named = ["work/.env.test", "work/.aws/config", "home/.ssh/known_hosts"];
    site.rules.read.extend(named.map(|path| site.root.join(path)));
    site.rules.write.push(site.root.join("work/.env.made"));
    let worker = site.worker(SandboxLevel::Full).await;
    let line = "cat .env* .aws/* ~/.ssh/* 2>/dev/null";
    assert_eq!(sh(&worker, line).await.output, "plum".repeat(4));
    succeeds(&worker, "echo fig > .env.made").await;
    fails(&worker, "echo fig > .env.test").await;
}

async fn a_denied_path_cannot_be_reached_by_moving_its_folder() {
    let mut site = Site::new();
    for path in ["data/private/a", "data/x.db", "people/list"] {
        site.put(path, "walnut");
    }
    site.rules.deny = vec!["data/private".into(), "*.db".into()];
    site.rules.names_only.push(site.root.join("work/people"));
    let worker = site.worker(SandboxLevel::Full).await;
    fails(&worker, "mv data elsewhere").await;
    succeeds(&worker, "echo plum > new && mv new data/").await;
    assert_eq!(sh(&worker, "grep -rhs . .").await.output, "plum\n");
    assert_eq!(succeeds(&worker, "ls people").await, "list\n");
}

async fn the_job_file_cannot_be_changed_replaced_or_moved() {
    let mut site = Site::new();
    site.put("jobs/job.toml", "rules");
    site.rules.protected.push(site.root.join("work/jobs/job.toml"));
    let worker = site.worker(SandboxLevel::Full).await;
    assert_eq!(succeeds(&worker, "echo x > mine; cat jobs/job.toml").await, "rules");
    for change in ["echo x >>", "rm", "mv mine", "sed -i s/r/x/", "chmod 777"] {
        fails(&worker, &format!("{change} jobs/job.toml")).await;
    }
    fails(&worker, "mv jobs old").await;
    fails(&worker, "ln jobs/job.toml alias").await;
    assert_eq!(site.read("jobs/job.toml").unwrap(), "rules");
}

async fn the_state_folder_and_its_socket_are_out_of_reach() {
    for place in ["work/state", "state"] {
        let mut site = Site::new();
        let state = site.root.join(place);
        site.put(&format!("../{place}/db"), "walnut");
        let _listener = UnixListener::bind(state.join("socket")).unwrap();
        site.rules.state = Some(state.clone());
        site.rules.write.push(site.root.clone());
        let worker = site.worker(SandboxLevel::Full).await;
        for attempt in ["cat @/db", "touch @/mine", "mv @ @.old"] {
            fails(&worker, &attempt.replace('@', state.to_str().unwrap())).await;
        }
        let done = tool(&worker, "dial", state.join("socket").to_str().unwrap()).await;
        assert_eq!(done.exit, Exit::Code(1), "{done:?}");
    }
}

async fn a_socket_in_the_workspace_works_only_if_the_job_made_it() {
    let site = Site::new();
    let bind = |name| UnixListener::bind(site.rules.workspace.join(name)).unwrap();
    let _before = bind("before");
    let worker = site.worker(SandboxLevel::Full).await;
    succeeds(&worker, "sleep 60 &").await;
    let _during = bind("during");
    for name in ["before", "during"] {
        assert_eq!(tool(&worker, "dial", name).await.exit, Exit::Code(1), "{name}");
    }
    let dial = async {
        until("the socket", || site.read("listening").is_some()).await;
        assert_eq!(tool(&worker, "dial", "own").await.exit, Exit::Code(0));
    };
    tokio::join!(tool(&worker, "serve", "own"), dial);
}

async fn a_manifest_s_paths_narrow_one_call() {
    let site = Site::apart();
    for (path, text) in
        [("docs/a", "plum"), ("b.md", "fig"), ("c", "walnut"), ("docs/.env", "walnut")]
    {
        site.put(path, text);
    }
    let worker = site.worker(SandboxLevel::Full).await;
    let allowed_paths = ["docs/**", "*.md", "out/**"].map(String::from).into();
    let line = "cat docs/a b.md; cat c docs/.env; echo x > out/made; echo x > stray";
    let done =
        run(&worker, command(line), CallLimits { allowed_paths, ..CallLimits::default() }).await;
    assert!(done.output.starts_with("plumfig") && !done.output.contains("walnut"), "{done:?}");
    assert!(done.hint.unwrap().contains("manifest"));
    assert_eq!((site.read("out/made").is_some(), site.read("stray")), (true, None));
    assert_eq!(succeeds(&worker, "cat c").await, "walnut");
}

async fn a_tool_is_confined_like_a_command() {
    let site = Site::new();
    for path in ["open", ".env", "../other"] {
        site.put(path, "text");
    }
    let worker = site.worker(SandboxLevel::Full).await;
    for (path, code) in [("open", 0), (".env", 1), ("../other", 1)] {
        let task = Task::Tool { name: "read".into(), input: path.into() };
        assert_eq!(
            run(&worker, task, CallLimits::default()).await.exit,
            Exit::Code(code),
            "{path}"
        );
    }
}

async fn toolchains_at_home_show_without_their_credentials() {
    let site = Site::new();
    for path in [".pyenv/version", ".nvm/alias/default", ".cargo/bin/tool", ".cargo/registry/a"] {
        site.put(&format!("../home/{path}"), "plum\n");
    }
    for path in [".cargo/credentials.toml", ".npmrc", ".nvm/.env", ".git-credentials"] {
        site.put(&format!("../home/{path}"), "walnut");
    }
    site.put("../home/.cargo/config.toml", "[build]\njobs = 7\n[registries.a]\ntoken = 'walnut'");
    site.put("../home/.gitconfig", "[user]\nname = Fig\n[http]\nextraHeader = walnut");
    let line = "cd; grep -rhs . .; echo x > .pyenv/version; echo x > .cargo/registry/a";
    let mut runtime = crate::site::runtime(&site.confinement(SandboxLevel::Full), line);
    let output = crate::site::printed(runtime.env_remove("CARGO_HOME"));
    assert_eq!(output.matches("plum").count(), 4, "{output}");
    assert!(output.contains("jobs = 7") && output.contains("Fig") && !output.contains("walnut"));
    for path in ["../home/.pyenv/version", "../home/.cargo/registry/a"] {
        assert_eq!(site.read(path).unwrap(), "plum\n");
    }
}

async fn a_writable_home_keeps_its_login_files_and_keys() {
    let mut site = Site::new();
    site.put("../home/.bashrc", "mine");
    site.put("../home/.ssh/id_rsa", "walnut");
    site.rules.workspace = site.root.join("home");
    let worker = site.worker(SandboxLevel::Full).await;
    fails(&worker, "cat .ssh/id_rsa").await;
    fails(&worker, "echo x >> .bashrc").await;
    let line = "echo x > notes; echo x > .profile; mkdir -p .config/autostart; echo x > .config/autostart/a";
    succeeds(&worker, line).await;
    assert!(site.read("notes").is_some());
    assert_eq!((site.read(".profile"), site.read(".config/autostart/a")), (None, None));
}

async fn a_failure_names_the_setting_that_would_allow_it() {
    let mut site = Site::new();
    for path in ["../other/notes", "../other/bin/tool", "../in/notes", ".env", "private/a"] {
        site.put(path, "text");
    }
    site.rules.read.push(site.root.join("in"));
    site.rules.deny.push("private".into());
    let worker = site.worker(SandboxLevel::Full).await;
    let table = [
        ("cat ../other/notes", Scope::Read, Rule::Outside, "sandbox.read"),
        ("touch ../other/new", Scope::Write, Rule::Outside, "sandbox.write"),
        ("../other/bin/tool", Scope::Execute, Rule::Outside, "sandbox.read"),
        ("echo x > ../in/notes", Scope::Write, Rule::ReadOnly, "sandbox.write"),
        ("cat .env", Scope::Read, Rule::Sensitive, "sandbox.read"),
        ("cat private/a", Scope::Read, Rule::Denied, "sandbox.deny"),
    ];
    for (line, scope, rule, key) in table {
        let done = sh(&worker, line).await;
        assert!(done.hint.as_ref().is_some_and(|hint| hint.contains(key)), "{line}: {done:?}");
        assert_eq!(site.violations(), [(scope, rule)], "{line}");
    }
}

async fn an_ordinary_failure_does_not_blame_the_sandbox() {
    let site = Site::new();
    site.put("script", "true");
    let worker = site.worker(SandboxLevel::Full).await;
    for line in ["cat absent", "no-such-program", "./script", "ls /tmp/absent", "/usr/bin/absent"] {
        assert_eq!(sh(&worker, line).await.hint, None, "{line}");
    }
    assert_eq!(site.violations(), []);
}
