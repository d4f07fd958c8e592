//! The groups of commands in `--help`, and the examples at the end of each.

use clap::Command;

/// Each example is shown under the command that its leading words name, and under that command's parents.
const EXAMPLES: &[&str] = &[
    "demo",
    "init",
    "run job.toml",
    "run --task Tidy.",
    "run job.toml --id nightly --set budget.max_turns=50",
    "run review.toml --temporary --input-file diff=- --answer review.json",
    "exec job.toml -- codex exec Tidy.",
    "gateway job.toml --listen 127.0.0.1:3711",
    "resume nightly --set budget.max_duration=2h",
    "chat job.toml",
    "check job.toml",
    "check job.toml --request",
    "doctor",
    "tools job.toml",
    "models claude",
    "models --update",
    "trust job.toml",
    "login job.toml tracker",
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
    "schedules run nightly",
    "schedules pause nightly",
    "schedules resume nightly",
    "worker --temporal 127.0.0.1:7233",
    "schedule nightly.toml --temporal 127.0.0.1:7233",
    "jobs --scope user-7",
    "show nightly",
    "post nightly Hurry.",
    "cancel nightly",
    "erase nightly",
    "erase --scope user-7",
    "diff nightly --stat",
    "undo nightly --step 12",
    "replay nightly --policy stricter.toml",
    "suggest nightly",
    "approvals --decided --tool shell",
    "approve 3fa85f64 --always",
    "deny 3fa85f64 --reason Later.",
    "calls --job nightly",
    "reply nightly@5d41402abc4b Shipped.",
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

/// The commands, by what people do with them. Those of a cluster are not in every build.
const GROUPS: &[(&str, &str)] = &[
    ("Start", "demo init run exec chat"),
    ("Follow and steer a job", "jobs show post cancel resume"),
    ("Answer requests", "approvals approve deny grants calls reply"),
    ("Review and take back", "diff undo replay suggest audit"),
    ("Check before a run", "check tools models doctor trust login artifacts"),
    ("Keep data private", "privacy scan erase"),
    ("Serve", "serve schedules mcp gateway worker schedule"),
    ("Back up", "export import repair"),
    ("Editors and shells", "schema completions"),
];

const TOP: &str = "Examples:\n  flyball demo\n  flyball init\n  flyball run job.toml\n\n\
    Exit status: 0 completed, 1 failed, 2 nothing ran, 3 stopped, 4 parked, 130 interrupted";

pub(crate) fn with_examples(flyball: Command) -> Command {
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{}Options:\n{{options}}{{after-help}}",
        groups(&flyball)
    );
    flyball.help_template(template).after_help(TOP).mut_subcommands(|command| below("", command))
}

fn groups(flyball: &Command) -> String {
    let line =
        |it: &Command| format!("  {:12} {}\n", it.get_name(), it.get_about().unwrap_or_default());
    let group = |(heading, names): &(&str, &str)| {
        let lines = names.split(' ').filter_map(|name| flyball.find_subcommand(name)).map(line);
        format!("{heading}:\n{}\n", String::from_iter(lines))
    };
    GROUPS.iter().map(group).collect()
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

    pub(crate) fn check_groups(flyball: &Command) {
        for name in flyball.get_subcommands().map(Command::get_name) {
            assert_eq!(groups(flyball).matches(&format!("\n  {name} ")).count(), 1, "{name}");
        }
    }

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
