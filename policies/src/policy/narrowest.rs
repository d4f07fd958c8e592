//! From a call back to the least that lets it run.

use std::path::Path;

use super::{Facts, Grant};
use crate::command::{Command, commands};
use crate::manifest::SideEffect;
use crate::tier::Tier;
use crate::verdict::Decision;

impl Tier {
    /// The lowest tier that does not deny `effect`.
    #[doc(hidden)]
    pub fn lowest_for(effect: SideEffect) -> Self {
        let mut lower = [Self::Assistant, Self::Operator].into_iter();
        lower.find(|tier| tier.decision(effect) != Decision::Deny).unwrap_or(Self::Automation)
    }
}

/// The grants that cover this call and as little else as grants can.
///
/// `None` if it has a command or a path that only a grant of the whole tool would cover.
pub fn narrowest(tool: &str, facts: Facts<'_>, workspace: &Path) -> Option<Vec<Grant>> {
    let mut grant = Grant::tool(tool);
    let inside = facts.paths.iter().all(|path| path.starts_with(workspace) && path != workspace);
    let (root, lead) = if inside { (workspace, "") } else { (Path::new("/"), "/") };
    let names = facts.paths.iter().map(|path| path.strip_prefix(root).ok()?.to_str().map(literal));
    grant.path = match &names.collect::<Option<Vec<_>>>()?[..] {
        [] => None,
        [name] => Some(format!("{lead}{name}")),
        names => Some(format!("{lead}{{{}}}", names.join(","))),
    };
    let Some(line) = facts.arguments["command"].as_str() else { return Some(vec![grant]) };
    let for_command = |command: &Command| {
        // A name such as `if` reads as a command only within its line.
        Command::plain(&command.text()).map(|_| grant.clone().command(command.text()))
    };
    commands(line)?.iter().map(for_command).collect()
}

/// A glob that matches only `name`.
fn literal(name: &str) -> String {
    let escaped = name.chars().map(|letter| match letter {
        '\\' | '*' | '?' | '[' | ']' | '{' | '}' | ',' => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    escaped.collect()
}

/// `grants` in order, without those that another covers by being the same or a shorter command.
pub fn without_redundant(mut grants: Vec<Grant>) -> Vec<Grant> {
    let words = |grant: &Grant| grant.command.as_deref().and_then(Command::plain);
    let mut keyed: Vec<_> = (grants.drain(..))
        .map(|it| ((it.tool.clone(), it.path.clone(), words(&it).map(|it| it.words)), it))
        .collect();
    keyed.sort_by(|a, b| a.0.cmp(&b.0));
    keyed.dedup_by(|((tool, path, longer), grant), (kept, wider)| {
        let leads = |start: &Vec<String>| longer.as_ref().is_some_and(|it| it.starts_with(start));
        (&*tool, &*path) == (&kept.0, &kept.1)
            && kept.2.as_ref().is_none_or(leads)
            && (wider.when.is_empty() || wider.when == grant.when)
    });
    keyed.into_iter().map(|(_, grant)| grant).collect()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::manifest::Manifest;
    use crate::policy::{Policy, Rules};

    const WORKSPACE: &str = "/w[1]";

    fn for_line(line: &str) -> Option<Vec<String>> {
        let facts = Facts { arguments: &json!({ "command": line }), ..Facts::default() };
        let grants = without_redundant(narrowest("shell", facts, WORKSPACE.as_ref())?);
        grants.into_iter().map(|grant| grant.command).collect()
    }

    #[test]
    fn a_line_takes_one_grant_for_each_command_that_no_shorter_one_leads() {
        let line = "git log -1 && git 'log' | wc -l 2>&1; git logs; rm -f *.o; echo 'a b'";
        assert_eq!(
            for_line(line).unwrap(),
            ["echo 'a b'", "git log", "git logs", "rm -f", "wc -l"]
        );
    }

    #[test]
    fn a_line_that_is_not_understood_has_no_narrow_grant() {
        for line in ["echo a > b", "echo $(id)", "A=1 make", "echo 'open"] {
            assert_eq!(for_line(line), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_grant_covers_its_paths_and_no_other(
            names in prop::collection::vec(r"(/out/)?[a*?,{}\[\]\\!é -]{1,3}(/[a*,]{1,2})?", 2..5),
        ) {
            let paths: Vec<PathBuf> = names.iter().map(|it| Path::new(WORKSPACE).join(it)).collect();
            let (other, granted) = paths.split_at(1);
            let facts = |paths| Facts { paths, arguments: &Value::Null };
            let grants = narrowest("t", facts(granted), WORKSPACE.as_ref()).unwrap();
            let policy = Policy { grants, ..Policy::new(Tier::Operator) };
            let rules = Rules::new(policy, WORKSPACE.as_ref()).unwrap();
            let tool = Manifest::new("t", SideEffect::Write, "t");
            let allows = |paths| rules.judge(&tool, facts(paths)).decision == Decision::Allow;
            prop_assert!(allows(granted));
            prop_assert_eq!(allows(other), granted.contains(&other[0]));
        }
    }
}
