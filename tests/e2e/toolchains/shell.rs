//! The shell and its timeouts.

use serde_json::json;

use super::{results, shell};
use crate::mock::call;
use crate::site::Site;

#[test]
fn every_kind_of_command_runs_in_bash() {
    let site = Site::new();
    let line = |name| format!("'[[ -n 1 ]] && echo {name}-{{a,b}} &>> log'");
    let settings = format!(
        "until = {}\nsetup = [{{ command = {} }}]\nfinish = [{{ command = {} }}]\n\
         service.s = {{ command = 'echo s-{{a,b}} >> log; sleep 600', ready = '[[ $(<log) = *s-b ]]' }}",
        line("until"),
        line("setup"),
        line("finish"),
    );
    let said = results(&site, &settings, &[], &[shell("false &> /dev/null")]);
    assert!(said[0].contains("[exit status 1]"), "{said:?}");
    assert_eq!(
        site.read("log").unwrap(),
        "setup-a setup-b\ns-a s-b\nuntil-a until-b\nfinish-a finish-b\n"
    );
}

#[test]
fn a_call_gets_the_timeout_that_it_asks_for_up_to_the_limit_and_is_not_idle_meanwhile() {
    let asking = |line, seconds| call("shell", json!({ "command": line, "timeout": seconds }));
    let calls = [
        shell("sleep 600"),
        asking("sleep 3", 60.0),
        asking("sleep 600", 1e300),
        asking("true", 0.0),
    ];
    let settings =
        "sandbox = { timeout = '300ms', max_timeout = '5s' }\nbudget.idle_timeout = '2s'";
    let said = results(&Site::new(), settings, &[], &calls);
    let wanted =
        ["up to 5 seconds with `timeout`", "[exit status 0]", "timed out after 5s", "timeout"];
    for (said, part) in said.iter().zip(wanted) {
        assert!(said.contains(part), "{said}");
    }
    assert!(
        said[2].contains("`sandbox.max_timeout`") && !said[3].contains("exit status"),
        "{said:?}"
    );
}

#[test]
fn the_authors_commands_may_take_longer_than_one_call() {
    let settings = "sandbox.timeout = '200ms'\nbudget.max_turns = 1\nuntil = 'sleep 1'\nsetup = [{ command = 'sleep 1' }]";
    results(&Site::new(), settings, &[], &[]);
}
