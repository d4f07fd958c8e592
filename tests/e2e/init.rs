//! The job that `flyball init` writes in a repository.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::mock::{Server, say};
use crate::site::{Ran, Site};
use crate::undo::{shell, write};

/// Writes a program that does nothing at `path`, relative to the workspace.
fn put_program(site: &Site, path: &str) {
    site.put(path, "#!/bin/sh\n");
    std::fs::set_permissions(site.workspace().join(path), PermissionsExt::from_mode(0o755))
        .unwrap();
}

/// Runs `init` among `files` with only `programs` on `PATH`. Gives the job and what was printed.
fn init(files: &[(&str, &str)], programs: &[&str], variables: &[(&str, &str)]) -> (Value, String) {
    let site = Site::new();
    for (path, text) in files {
        match *text {
            "program" => put_program(&site, path),
            text => site.put(path, text),
        }
    }
    programs.iter().for_each(|name| put_program(&site, &format!("../bin/{name}")));
    let mut command = site.command(&["init", "--offline", "work/job.toml"]);
    command.env("PATH", site.root().join("bin")).envs(variables.iter().copied());
    let printed = Ran::from(command.output().unwrap()).exits(0).out;
    site.flyball(&["check", "work/job.toml"]).exits(0);
    (toml::from_str(&site.read("job.toml").unwrap()).unwrap(), printed)
}

fn has(list: &Value, item: &str) -> bool {
    list.as_array().unwrap().contains(&json!(item))
}

const PYTEST: (&str, &str) = ("tests/test_a.py", "def test_a(): pass\n");
const UV_LOCK: (&str, &str) = ("uv.lock", "[[package]]\nname = \"pytest\"\n");
const PACKAGE: (&str, &str) =
    ("package.json", r#"{ "scripts": { "test": "mocha" }, "devDependencies": { "mocha": "1" } }"#);

#[test]
#[rustfmt::skip]
fn each_toolchain_gets_its_test_command_registries_caches_and_grants() {
    let unittest = ("tests/test_a.py", "import unittest\nclass A(unittest.TestCase): pass\n");
    let python = "files.pythonhosted.org";
    for (files, programs, until, host, cache, grant) in [
        (&[PYTEST][..], &["pytest"][..], "pytest -o pythonpath=.", python, "pip", "pytest"),
        (&[PYTEST], &[], ". .venv/bin/activate && python -m pytest", python, "pip", ".venv/bin/python"),
        (&[PYTEST, ("venv/bin/python", "program")], &["pytest"], "venv/bin/python -m pytest", python, "pip", "source venv/bin/activate"),
        (&[PYTEST, UV_LOCK], &["uv"], "uv run --frozen python -m pytest", python, "uv", "uv run"),
        (&[PYTEST, ("uv.lock", "")], &["uv"], "uv run --frozen --with pytest python -m pytest", python, "uv", "uv run"),
        (&[PYTEST, ("poetry.lock", "")], &["poetry"], "poetry run python -m pytest", python, "pip", "poetry run"),
        (&[("tox.ini", "")], &["tox"], "tox -e py", python, "pip", "tox"),
        (&[unittest], &[], "python3 -m unittest discover -s tests", python, "pip", "python3"),
        (&[PACKAGE], &[], "npm test", "registry.npmjs.org", "npm", "npm test"),
        (&[PACKAGE, ("pnpm-lock.yaml", "")], &[], "pnpm test", "registry.npmjs.org", "npm", "pnpm test"),
        (&[PACKAGE, ("yarn.lock", "")], &[], "yarn test", "registry.yarnpkg.com", "npm", "yarn test"),
        (&[("Cargo.toml", "[workspace]")], &[], "cargo test --workspace", "static.crates.io", "cargo", "cargo test"),
        (&[("go.mod", ""), ("Makefile", "test:")], &[], "go test ./...", "storage.googleapis.com", "go", "make"),
        (&[("pom.xml", "")], &[], "mvn -B test", "repo.maven.apache.org", "maven", "mvn"),
        (&[("pom.xml", ""), ("mvnw", "program")], &[], "./mvnw -B test", "repo.maven.apache.org", "maven", "./mvnw"),
        (&[("build.gradle", ""), ("gradlew", "")], &[], "sh ./gradlew test", "release-assets.githubusercontent.com", "gradle", "sh ./gradlew"),
        (&[(".git/HEAD", ""), ("api/pom.xml", ""), ("api/mvnw", "program")], &[], "(cd api && ./mvnw -B test)", "repo1.maven.org", "maven", "api/mvnw"),
    ] {
        let (job, _) = init(files, programs, &[]);
        let (sandbox, policy) = (&job["sandbox"], &job["policy"]);
        assert_eq!(job["until"], until);
        assert!(has(&sandbox["allowed_domains"], host) && has(&sandbox["caches"], cache), "{job}");
        assert_eq!(policy["trusted_domains"], sandbox["allowed_domains"]);
        assert!(policy["grants"].as_array().unwrap().iter().any(|it| it["command"] == grant), "{job}");
        assert!(job["budget"]["max_tokens"].as_u64() > Some(0));
    }
}

#[test]
fn setup_installs_what_the_tests_need_and_runs_no_text_of_the_repository() {
    let pyproject = r#"project = { name = "a", dependencies = ["b"], optional-dependencies.test = [] }
        dependency-groups = { tests = ["c'; touch x; '", "--pre", { include-group = "more" }], more = ["d>=1", { include-group = "tests" }] }"#;
    let (job, _) = init(
        &[PYTEST, ("pyproject.toml", pyproject), PACKAGE, ("package-lock.json", "")],
        &[],
        &[],
    );
    let [python, node] = [0, 1].map(|index| job["setup"][index]["command"].as_str().unwrap());
    assert!(python.ends_with(r#"-e '.[test]' 'c"; touch x; "' 'd>=1' pytest"#), "{python}");
    assert_eq!(node, "(test -d node_modules || npm ci)");
    assert_eq!(job["setup"][0]["allowed_domains"], job["sandbox"]["allowed_domains"]);
}

#[test]
fn python_tests_find_the_programs_of_their_environment() {
    let site = Site::new();
    let test = "import subprocess, unittest\nclass A(unittest.TestCase):\n  \
        def test_a(self): subprocess.run('own-tool', check=True)\n";
    site.put("test_a.py", test);
    let mut python = std::process::Command::new("python3");
    python.args(["-m", "venv", "--without-pip", ".venv"]).current_dir(site.workspace());
    Ran::from(python.output().unwrap()).exits(0);
    put_program(&site, ".venv/bin/own-tool");
    site.flyball(&["init", "--offline", "work/job.toml"]).exits(0);
    let job: Value = toml::from_str(&site.read("job.toml").unwrap()).unwrap();
    let server = Server::playing([shell(job["until"].as_str().unwrap())]);
    let model = format!("model={{ name = 'mock', base_url = '{}' }}", server.url);
    let settings =
        ["--set", &model, "--set", "approval.timeout='0s'", "--set", "budget.max_turns=2"];
    site.flyball(&[&["run", "work/job.toml"][..], &settings].concat()).exits(0);
    assert!(server.results()[0].contains("Ran 1 test"), "{:?}", server.results());
}

#[test]
fn a_clone_makes_the_environment_that_only_the_user_s_checkout_has() {
    let site = Site::new();
    site.put(
        "test_a.py",
        "import unittest\nclass A(unittest.TestCase):\n  def test_a(self): pass\n",
    );
    site.says("git init -q; git add .; git commit -qm first; python3 -m venv --without-pip venv");
    site.flyball(&["init", "--offline", "work/job.toml"]).exits(0);
    let server = Server::playing([say("Nothing was wrong.")]);
    let model = format!("model={{ name = 'mock', base_url = '{}' }}", server.url);
    let settings = ["--set", &model, "--set", "fresh=clone", "--set", "budget.max_turns=1"];
    let mut run = site.command(&[&["run", "work/job.toml"][..], &settings].concat());
    // A toolchain's `python3` is under the real home folder.
    run.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    Ran::from(run.env("XDG_CACHE_HOME", site.root().join("cache")).output().unwrap()).exits(0);
}

#[test]
fn a_pyproject_that_is_nested_too_deep_is_left_out() {
    let deep = format!("b={}1{}", format!("{{{}a=", "a.".repeat(78)).repeat(79), "}".repeat(79));
    let (_, printed) = init(&[PYTEST, ("pyproject.toml", &deep)], &[], &[]);
    assert!(printed.contains("pyproject.toml was left out"), "{printed}");
}

#[test]
fn the_versions_in_a_uv_lock_file_are_installed_also_where_uv_is_missing() {
    let (job, _) = init(&[PYTEST, UV_LOCK], &[], &[]);
    let setup = job["setup"][0]["command"].as_str().unwrap();
    assert!(
        setup.contains("-q uv && UV_PROJECT_ENVIRONMENT=.venv .venv/bin/uv sync -q --frozen"),
        "{setup}"
    );
}

#[test]
fn the_users_mirrors_are_listed_without_logins_and_a_repository_opens_no_address() {
    let maven = "<settings><!-- <mirror><url>http://127.0.0.9</url></mirror> -->\
        <mirrors><mirror><url>http://127.0.0.1:5</url></mirror></mirrors></settings>";
    let files = [
        PYTEST,
        PACKAGE,
        ("Cargo.toml", ""),
        ("go.mod", ""),
        (
            "pom.xml",
            "<url>https://home.example</url><repository><url>https://jars.example/a</url></repository>",
        ),
        (".npmrc", "@a:registry=https://npm.example/\n@b:registry=http://127.0.0.8:1/"),
        (
            "../home/.config/pip/pip.conf",
            "[global]\nproxy = http://127.0.0.9\nextra-index-url =\n  http://127.0.0.1:1/simple",
        ),
        ("../home/.npmrc", "registry=http://127.0.0.1:2/\n; registry=http://127.0.0.9/"),
        ("../home/.cargo/config.toml", "[source.m]\nregistry = 'sparse+http://127.0.0.1:3/'"),
        ("../home/.m2/settings.xml", maven),
    ];
    let variables = [
        ("GOPROXY", "http://127.0.0.1:4,direct"),
        ("PIP_INDEX_URL", "http://me:walnut@localhost:6/simple"),
    ];
    let (job, printed) = init(&files, &[], &variables);
    let hosts = &job["sandbox"]["allowed_domains"];
    let own = (1..=5).map(|port| format!("127.0.0.1:{port}"));
    for host in own.chain(["localhost:6", "npm.example", "jars.example"].map(String::from)) {
        assert!(has(hosts, &host), "{host}: {hosts}");
    }
    for absent in ["walnut", "127.0.0.9", "127.0.0.8", "home.example"] {
        assert!(!job.to_string().contains(absent), "{absent}: {hosts}");
    }
    assert!(printed.contains("also name 127.0.0.8:1") && !printed.contains("walnut"), "{printed}");
}

#[test]
fn a_host_that_only_the_repository_names_is_allowed_but_not_trusted() {
    let requirements = "--extra-index-url https://theirs.example/simple\n\
        --find-links https://mine.example/wheels\na @ git+https://github.com/a/a\n";
    let variables = [("PIP_INDEX_URL", "https://mine.example/simple")];
    let (job, printed) = init(&[PYTEST, ("requirements.txt", requirements)], &[], &variables);
    let trusted = &job["policy"]["trusted_domains"];
    assert!(has(trusted, "pypi.org") && has(trusted, "mine.example"), "{job}");
    for host in ["theirs.example", "github.com", "codeload.github.com"] {
        assert!(has(&job["sandbox"]["allowed_domains"], host) && !has(trusted, host), "{job}");
        assert!(has(&job["setup"][0]["allowed_domains"], host), "{job}");
    }
    assert!(printed.contains("Only the repository's files name"), "{printed}");
}

#[test]
fn a_folder_without_tests_gets_no_until_and_one_without_code_gets_no_grants() {
    let placeholder = r#"{ "scripts": { "test": "echo \"Error: no test specified\" && exit 1" } }"#;
    for file in [("package.json", placeholder), ("package.json", "{"), ("Makefile", "test := 1")] {
        let (job, printed) = init(&[file], &[], &[]);
        assert!(job["until"].is_null() && printed.contains("No test command"), "{printed}");
    }
    let (job, _) = init(&[("notes.md", "")], &[], &[]);
    assert_eq!(job["policy"], json!({ "tier": "operator" }));
    assert!(job["budget"]["max_tokens"].as_u64() > Some(0));
}

#[test]
fn with_only_its_model_changed_the_job_fixes_a_bug_and_commits_the_fix_alone() {
    let site = Site::new();
    site.put("Makefile", "lint test: answer\n\tgrep -q 42 answer\n");
    site.put("answer", "41\n");
    site.sh("git init -q; git config user.name n; git config user.email n@example.org; git add -A; git commit -qm one");
    site.flyball(&["init", "work/job.toml"]).exits(0);
    let server = Server::playing([
        shell("make test 2>&1 | tail -5"),
        write("answer", "42\n"),
        shell(
            "git checkout -q -b fix && git diff && git add -A && git commit -qm 'Fix the answer'",
        ),
    ]);
    let mut job: toml::Table = toml::from_str(&site.read("job.toml").unwrap()).unwrap();
    job["model"] = toml::from_str(&server.model()).unwrap();
    site.put("job.toml", job.to_string());
    site.flyball(&[
        "run",
        "work/job.toml",
        "--set",
        "approval={ timeout = 0, on_timeout = 'deny' }",
    ])
    .exits(0);
    assert!(server.results()[0].contains("Error 1"), "{:?}", server.results());
    site.sh("test \"$(git show --name-only --format=%s | xargs)\" = 'Fix the answer answer'");
}

#[test]
fn a_package_whose_prepare_script_sets_up_git_hooks_is_installed_and_gets_no_hooks() {
    for prepare in [
        "git config core.hooksPath .githooks && touch built",
        "sh prepare.sh",
        "touch built && cp prepare.sh .git/hooks/pre-commit",
    ] {
        let site = Site::new();
        let scripts = json!({ "prepare": prepare, "test": "test -e node_modules/d -a -e built" });
        let package = json!({ "scripts": scripts, "dependencies": { "d": "file:d" } });
        site.put("package.json", package.to_string());
        site.put("d/package.json", r#"{ "name": "d", "version": "1.0.0" }"#);
        site.put(".npmrc", "offline=true\naudit=false\nupdate-notifier=false\n");
        site.put("prepare.sh", "git config core.hooksPath .githooks && touch built\n");
        site.sh("git init -q");
        site.flyball(&["init", "--offline", "work/job.toml"]).exits(0);
        let server = Server::playing([shell("true")]);
        let mut job: toml::Table = toml::from_str(&site.read("job.toml").unwrap()).unwrap();
        job["model"] = toml::from_str(&server.model()).unwrap();
        job["setup"][0]["allowed_domains"] = toml::Value::Array(Vec::new());
        job["sandbox"]["allowed_domains"] = toml::Value::Array(Vec::new());
        site.put("job.toml", job.to_string());
        site.flyball(&[
            "run",
            "work/job.toml",
            "--set",
            "approval={ timeout = 0, on_timeout = 'deny' }",
        ])
        .exits(0);
        site.sh("! grep -qi hookspath .git/config && test ! -e .git/hooks/pre-commit");
    }
}

#[test]
fn the_caches_of_maven_and_gradle_last_and_java_keeps_its_proxy() {
    let site = Site::new();
    let line = r#"[[ $JAVA_TOOL_OPTIONS =~ proxyHost && $JAVA_TOOL_OPTIONS =~ repo.local=\"([^\"]*) ]] &&
        echo run | tee -a "${BASH_REMATCH[1]}/log" >> "$GRADLE_USER_HOME/log" &&
        cat "${BASH_REMATCH[1]}/log" "$GRADLE_USER_HOME/log" | wc -l"#;
    let settings = "policy = { tier = 'automation', grants = [{ tool = 'shell' }] }\n\
        sandbox = { caches = ['maven', 'gradle'], allowed_domains = ['jars.invalid'] }";
    for lines in ["2\n", "4\n"] {
        let server = Server::playing([shell(line)]);
        site.job_file(&server.model(), settings);
        site.flyball(&["run", "job.toml"]).exits(0);
        assert!(server.results()[0].starts_with(lines), "{:?}", server.results());
    }
}
