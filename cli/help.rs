//! The examples at the end of each `--help`.

use clap::Command;

/// Each example is shown under the command that its leading words name, and under that command's parents.
const EXAMPLES: &[&str] = &[
    "demo",
    "init",
    "run job.toml",
    "run job.toml --id nightly --set budget.max_turns=50",
    "run review.toml --temporary --input-file diff=- --answer review.json",
    "resume nightly --set budget.max_duration=2h",
    "chat job.toml",
    "check job.toml",
    "doctor",
    "tools job.toml",
    "trust job.toml",
    "mcp job.toml",
    "artifacts list",
    "artifacts add model smol ./smol.gguf",
    "artifacts update model/smol",
    "artifacts verify",
    "artifacts remove model/smol",
    "artifacts sources add https://models.example.com/",
    "artifacts sources remove https://models.example.com/",
    "serve jobs --listen 127.0.0.1:3710",
    "schedules",
    "worker --temporal 127.0.0.1:7233",
    "schedule nightly.toml --temporal 127.0.0.1:7233",
    "jobs --scope user-7",
    "show nightly",
    "post nightly Hurry.",
    "cancel nightly",
    "erase --scope user-7",
    "diff nightly --stat",
    "undo nightly --step 12",
    "replay nightly --policy stricter.toml",
    "suggest nightly",
    "approvals --decided --tool shell",
    "approve 3fa85f64 --always",
    "deny 3fa85f64 --reason Later.",
    "grants revoke 9c1185a5",
    "privacy set hr restricted",
    "privacy list",
    "privacy log --job nightly",
    "scan app.log",
    "audit --job nightly --level warning",
    "audit verify",
    "audit prune --older-than 90days",
    "export --raw",
    "import state.jsonl",
    "repair repaired-state",
    "schema",
    "completions bash",
];

const TOP: &str = "Examples:\n  flyball demo\n  flyball init\n  flyball run job.toml\n\n\
    Exit status: 0 completed, 1 failed, 2 nothing ran, 3 stopped, 4 parked, 130 interrupted";

pub(crate) fn with_examples(flyball: Command) -> Command {
    flyball.after_help(TOP).mut_subcommands(|command| below("", command))
}

fn below(above: &str, command: Command) -> Command {
    let name = format!("{above}{} ", command.get_name());
    let own = EXAMPLES.iter().filter(|line| format!("{line} ").starts_with(&name));
    let lines: String = own.map(|line| format!("\n  flyball {line}")).collect();
    command.after_help(format!("Examples:{lines}")).mut_subcommands(|command| below(&name, command))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Checks that each command has an example, and that each example parses.
    pub(crate) fn check(flyball: &Command, command: &Command) {
        let help = command.get_after_help().unwrap().to_string();
        let lines = Vec::from_iter(help.lines().filter(|line| line.starts_with("  flyball ")));
        assert!(!lines.is_empty(), "`{}` has no example", command.get_name());
        for line in lines {
            let parsed = flyball.clone().try_get_matches_from(line.split_whitespace());
            assert!(parsed.is_ok(), "{line}: {parsed:?}");
        }
        command.get_subcommands().for_each(|below| check(flyball, below));
    }
}
