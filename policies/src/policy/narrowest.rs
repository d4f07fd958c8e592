//! Derives the lowest tier and the narrowest grants that let a call run.

use std::path::Path;

use super::{CallFacts, Condition, Grant};
use crate::command::{Granted, LocatedCommand, Shell, steps_in};
use crate::manifest::SideEffect;
use crate::spelling::Spelling;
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
/// A line whose commands cannot be granted by their words without covering more is granted by its
/// exact text. `None` if it has a command or a path that only a grant of the whole tool would cover.
pub fn narrowest(tool: &str, facts: CallFacts<'_>, workspace: &Path) -> Option<Vec<Grant>> {
    narrowest_in(Shell::HOST, tool, facts, workspace)
}

/// The [`narrowest`] grants for a call whose command `shell` runs.
pub fn narrowest_in(
    shell: Shell,
    tool: &str,
    facts: CallFacts<'_>,
    workspace: &Path,
) -> Option<Vec<Grant>> {
    let mut grant = Grant::tool(tool);
    let inside = facts.paths.iter().all(|path| path.starts_with(workspace) && path != workspace);
    let top = facts.paths.first().and_then(|path| path.ancestors().last()).filter(|_| !inside);
    let glob = |path: &Path| Some(literal(path.to_str()?, Spelling::HOST));
    let (root, lead) = (top.unwrap_or(workspace), top.map_or(Some(String::new()), glob)?);
    let names = facts.paths.iter().map(|path| glob(path.strip_prefix(root).ok()?));
    grant.path = match &names.collect::<Option<Vec<_>>>()?[..] {
        [] => None,
        [name] => Some(format!("{lead}{name}")),
        names => Some(format!("{lead}{{{}}}", names.join(","))),
    };
    let Some(line) = facts.arguments["command"].as_str() else { return Some(vec![grant]) };
    let mut steps = steps_in(shell, line, workspace, &|_| false).ok()?;
    if !steps.iter().all(LocatedCommand::is_companion) {
        steps.retain(|step| !step.is_companion());
    }
    let for_step = |step: &LocatedCommand| {
        Granted::for_step(step, workspace).map(|it| grant.clone().command(it.command().text()))
    };
    let by_words: Option<Vec<_>> = steps.iter().map(for_step).collect();
    Some(by_words.unwrap_or_else(|| vec![grant.when("command", Condition::one_of([line]))]))
}

/// A glob that matches only `name`.
fn literal(name: &str, spelling: Spelling) -> String {
    let name = spelling.with_slashes(name);
    let escaped = name.chars().map(|letter| match letter {
        _ if !r"\*?[]{},".contains(letter) => letter.to_string(),
        // A backslash in a glob is a separator there.
        _ if spelling == Spelling::Windows => format!("[{letter}]"),
        _ => format!("\\{letter}"),
    });
    escaped.collect()
}

/// `grants` in order, without those that another covers by being the same or a shorter command.
pub fn without_redundant(mut grants: Vec<Grant>) -> Vec<Grant> {
    let words = |grant: &Grant| Granted::read(grant.command.as_deref()?, Shell::HOST);
    let mut keyed: Vec<_> = grants.drain(..).map(|it| (words(&it), it)).collect();
    keyed.sort_by_cached_key(|(words, it)| {
        (it.tool.clone(), it.path.clone(), words.as_ref().map(|it| it.command().clone()))
    });
    keyed.dedup_by(|(longer, grant), (kept, wider)| {
        let leads = |start: &Granted| longer.as_ref().is_some_and(|it| start.includes(it));
        (&grant.tool, &grant.path) == (&wider.tool, &wider.path)
            && kept.as_ref().is_none_or(leads)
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
    use crate::policy::{CompiledPolicy, Policy};

    const WORKSPACE: &str = "/w[1]";

    fn for_line(line: &str) -> Option<Vec<String>> {
        let facts = CallFacts { arguments: &json!({ "command": line }), ..CallFacts::default() };
        let grants = without_redundant(narrowest("shell", facts, WORKSPACE.as_ref())?);
        grants.into_iter().map(|grant| grant.command).collect()
    }

    #[test]
    fn a_line_takes_one_grant_for_each_command_that_no_shorter_one_leads() {
        let line = "git log -1 && git 'log' | wc -l 2>&1; git logs; rm -f *.o; echo 'a b'";
        assert_eq!(for_line(line).unwrap(), ["git log", "git logs", "rm -f *.o"]);
        assert_eq!(for_line("echo 'a b'").unwrap(), ["echo 'a b'"]);
        assert_eq!(for_line("rm a; rm a b").unwrap(), ["rm a", "rm a b"]);
    }

    #[test]
    fn a_path_is_granted_as_it_is_written_from_the_workspace() {
        let line = "cd web && rm -r build/ && ./check && cd .. && sh a.sh && cargo test";
        let wanted = ["cargo test", "rm -r web/build/", "sh a.sh", "web/check"];
        assert_eq!(for_line(line).unwrap(), wanted);
    }

    #[test]
    fn a_line_whose_words_would_cover_more_is_granted_by_its_text() {
        for line in ["git clean -fd", "ls | xargs rm", "cd a; rm b", "cd a && rm *.o", "make *"] {
            let facts =
                CallFacts { arguments: &json!({ "command": line }), ..CallFacts::default() };
            let exact = Grant::tool("shell").when("command", Condition::one_of([line]));
            assert_eq!(narrowest("shell", facts, WORKSPACE.as_ref()).unwrap(), [exact]);
        }
    }

    #[test]
    fn a_line_that_is_not_understood_has_no_narrow_grant() {
        for line in ["echo a > b", "echo $(id)", "A=1 make", "echo 'open"] {
            assert_eq!(for_line(line), None, "{line}");
        }
    }

    #[test]
    fn a_windows_path_is_granted_without_backslashes() {
        let glob = literal(r"app\[id]\{a,b}", Spelling::Windows);
        let matcher = globset::Glob::new(&format!("{{{glob},c}}")).unwrap().compile_matcher();
        assert!(!glob.contains('\\') && matcher.is_match("app/[id]/{a,b}"), "{glob}");
        assert!(!matcher.is_match("app/i/a"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_grant_covers_its_paths_and_no_other(
            names in prop::collection::vec(r"(/out/)?[a*?,{}\[\]\\!é -]{1,3}(/[a*,]{1,2})?", 2..5),
        ) {
            let paths: Vec<PathBuf> = names.iter().map(|it| Path::new(WORKSPACE).join(it)).collect();
            let (other, granted) = paths.split_at(1);
            let facts = |paths| CallFacts { paths, arguments: &Value::Null };
            let grants = narrowest("t", facts(granted), WORKSPACE.as_ref()).unwrap();
            let policy = Policy { grants, ..Policy::new(Tier::Operator) };
            let rules = CompiledPolicy::new(policy, WORKSPACE.as_ref()).unwrap();
            let tool = Manifest::new("t", SideEffect::Write, "t");
            let allows = |paths| rules.judge(&tool, facts(paths)).decision == Decision::Allow;
            prop_assert!(allows(granted));
            prop_assert_eq!(allows(other), granted.contains(&other[0]));
        }
    }
}
