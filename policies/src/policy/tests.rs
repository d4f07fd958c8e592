use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;
use crate::manifest::SideEffect;

const TOOLS: [&str; 3] = ["notes__add", "notes__list", "refund"];
const PATTERNS: [&str; 4] = ["notes__add", "notes__*", "refund", "other"];
const PATHS: [&str; 4] =
    ["/w/docs/a.md", "/w/docs/deep/b.md", "/w/src/c.rs", "/elsewhere/docs/a.md"];

/// The rules as the manual gives them, written as tables and with no code shared with `CompiledPolicy`.
fn naive(
    policy: &Policy,
    tool: &Manifest,
    paths: &[&str],
    remembered: Option<Decision>,
) -> Decision {
    let named =
        |pattern: &str| pattern == tool.name || (pattern == "notes__*" && tool.name != "refund");
    let by_tier = ["dddd", "aadd", "aa?d", "aaa?"][policy.tier as usize].as_bytes()
        [tool.side_effect as usize];
    let unlisted = !policy.allow_tools.is_empty() && !policy.allow_tools.iter().any(|it| named(it));
    if by_tier == b'd'
        || unlisted
        || policy.deny_tools.iter().any(|it| named(it))
        || remembered == Some(Decision::Deny)
    {
        return Decision::Deny;
    }
    let asks = [false, true, true, by_tier == b'?'][tool.confirmation as usize];
    let granted = policy.grants.iter().any(|grant| {
        let within =
            |these: &[&str]| !paths.is_empty() && paths.iter().all(|path| these.contains(path));
        named(&grant.tool)
            && match grant.path.as_deref() {
                None => true,
                Some("docs/*") => within(&PATHS[..1]),
                Some(_) => within(&PATHS[..2]),
            }
    });
    if asks && !granted && remembered.is_none() { Decision::Ask } else { Decision::Allow }
}

fn policies() -> impl Strategy<Value = Policy> {
    let list = || subsequence(PATTERNS.map(String::from).to_vec(), 0..2);
    let glob = proptest::option::of(select(&["docs/*", "docs/**", "./docs/", "/w/docs/**"][..]));
    let grant = (select(&PATTERNS[..]), glob)
        .prop_map(|(tool, glob)| glob.into_iter().fold(Grant::tool(tool), Grant::path));
    (select(Tier::ALL), list(), list(), proptest::collection::vec(grant, 0..4)).prop_map(
        |(tier, allow_tools, deny_tools, grants)| Policy {
            tier,
            allow_tools,
            deny_tools,
            grants,
            ..Policy::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn verdicts_agree_with_a_naive_table(
        policy in policies(),
        name in select(&TOOLS[..]),
        effect in select(SideEffect::ALL),
        confirmation in select(Confirmation::ALL),
        paths in subsequence(&PATHS[..], 0..3),
        remembered in select(&[None, None, Some(Decision::Allow), Some(Decision::Deny)][..]),
    ) {
        let tool = Manifest { confirmation, ..Manifest::new(name, effect, "A tool.") };
        let resolved: Vec<_> = paths.iter().map(PathBuf::from).collect();
        let verdict = CompiledPolicy::new(policy.clone(), Path::new("/w")).unwrap()
            .judge(&tool, CallFacts { paths: &resolved, ..CallFacts::default() })
            .with_remembered(remembered.map(|decision| Verdict::new(decision, "remembered")));
        prop_assert_eq!(verdict.decision, naive(&policy, &tool, &paths, remembered));
    }
}

#[test]
fn a_workspace_whose_name_looks_like_a_glob_is_taken_literally() {
    let policy =
        Policy { grants: vec![Grant::tool("save").path("*.md")], ..Policy::new(Tier::Operator) };
    let rules = CompiledPolicy::new(policy, Path::new("/w[1]*")).unwrap();
    let judge = |path: &str| {
        rules
            .judge(
                &Manifest::new("save", SideEffect::Write, "Saves."),
                CallFacts { paths: &[path.into()], ..CallFacts::default() },
            )
            .rule
    };
    assert_eq!(
        (judge("/w[1]*/a.md"), judge("/w1x/a.md")),
        ("grants[0]".into(), "tier:operator".into())
    );
}

#[test]
fn a_pattern_that_could_never_match_is_refused() {
    let denying = Policy { deny_tools: vec!["*_file".into()], ..Policy::default() };
    assert_eq!(CompiledPolicy::new(denying, Path::new("/w")).unwrap_err().key, "deny_tools[0]");
    let granting =
        Policy { grants: vec![Grant::tool("save").path("../up/**")], ..Policy::default() };
    assert_eq!(CompiledPolicy::new(granting, Path::new("/w")).unwrap_err().key, "grants[0].path");
}

#[test]
fn each_command_of_a_line_needs_a_grant_for_its_leading_words() {
    let grants = vec![
        Grant::tool("shell").command("cargo test"),
        Grant::tool("shell").command("tail"),
        Grant::tool("other").command("rm"),
    ];
    let rules =
        CompiledPolicy::new(Policy { grants, ..Policy::new(Tier::Automation) }, Path::new("/w"))
            .unwrap();
    let shell = Manifest::new("shell", SideEffect::Destructive, "Runs.");
    let judge = |line: &str| {
        let arguments = &serde_json::json!({ "command": line });
        rules.judge(&shell, CallFacts { arguments, ..CallFacts::default() }).to_string()
    };
    assert_eq!(judge("cargo test --all tests/*"), "allow (grants[0])");
    assert_eq!(judge("cargo test 2>&1 | tail -5"), "allow (grants[0]+grants[1])");
    for line in
        ["cargo", "cargo testing", "cargo t*", "cargo test && ./publish.sh", "tail >f", "rm x", ""]
    {
        assert_eq!(judge(line), "ask (tier:automation)", "{line}");
    }
    assert_eq!(rules.judge(&shell, CallFacts::default()).decision, Decision::Ask);
}

#[test]
fn a_granted_command_that_is_more_than_words_is_refused() {
    let policy =
        Policy { grants: vec![Grant::tool("shell").command("cargo *")], ..Policy::default() };
    assert_eq!(CompiledPolicy::new(policy, Path::new("/w")).unwrap_err().key, "grants[0].command");
}
