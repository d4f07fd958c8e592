use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::{as_flags, mocked};
use crate::mock::{Server, calls, say};
use crate::site::{Ran, Site};

#[test]
fn a_python_program_answers_the_calls_with_its_own_functions() {
    let find = |order: u8| ("find_order", json!({ "order": order }));
    let (site, model) =
        (Site::new(), Server::playing([calls(&[find(7), find(8)]), say("One is lost.")]));
    let (flyball, mut python) = (site.command(&[]), Command::new("python3"));
    let folder = Path::new(flyball.get_program()).parent().unwrap();
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/outside/agent.py"))
        .args(as_flags(&mocked("model", "mock", &model)));
    python.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let ran =
        Ran::from(python.env("FLYBALL_STATE_DIR", site.root().join("state")).output().unwrap());
    assert_eq!(ran.exits(0).out, "One is lost.\n");
    assert_eq!(model.results(), ["It left on Monday.", "KeyError(8)"]);
}
