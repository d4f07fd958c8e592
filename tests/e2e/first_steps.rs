//! What a new user runs first.

use crate::site::{Ran, Site};

#[test]
fn the_demo_repairs_redacts_refuses_and_names_commands_that_work() {
    let site = Site::new();
    let ran = Ran::from(site.command(&["demo"]).env("TMPDIR", site.workspace()).output().unwrap())
        .exits(0);
    for part in ["script", "deny  delete_file", "[REDACTED:password]", "completed"] {
        assert!(ran.out.contains(part), "{part}: {}", ran.out);
    }
    let lines =
        ran.out.lines().filter_map(|line| line.strip_prefix("  flyball ")?.split('#').next());
    let shown = Vec::from_iter(
        lines.map(|line| site.flyball(&Vec::from_iter(line.split_whitespace())).exits(0).out),
    );
    assert!(shown.len() == 5 && shown[1].contains("+echo $(($1 * (100 - DISCOUNT)"), "{shown:?}");
    assert!(!(shown.concat() + &ran.out + &ran.err).contains("m4de-Up"));
}

#[test]
fn init_writes_a_job_for_the_model_that_the_user_has() {
    let site = Site::new();
    let init = |file, variable, value: &str| {
        let run = |command| {
            Ran::from(site.command(&[command, file]).env(variable, value).output().unwrap())
        };
        run("init").exits(0);
        run("check").exits(0);
        site.read(&format!("../{file}")).unwrap()
    };
    assert!(init("hosted.toml", "GEMINI_API_KEY", "made-up").contains("provider = \"gemini\""));
    ["smol/360m", "an-embedder/latest"]
        .into_iter()
        .for_each(|it| site.put(&format!("manifests/host/library/{it}"), ""));
    assert!(init("local.toml", "OLLAMA_MODELS", "work").contains("name = \"smol:360m\""));
    assert!(init("none.toml", "OLLAMA_MODELS", "nowhere").contains("qwen3"));
}

#[test]
fn bash_completes_a_command() {
    let site = Site::new();
    site.put("completions", site.flyball(&["completions", "bash"]).exits(0).out);
    let line = ". ./completions; COMP_WORDS=(flyball res); COMP_CWORD=1; _flyball flyball res flyball; echo ${COMPREPLY[*]}";
    let mut bash = std::process::Command::new("bash");
    assert_eq!(
        Ran::from(bash.args(["-c", line]).current_dir(site.workspace()).output().unwrap()).out,
        "resume\n"
    );
}
