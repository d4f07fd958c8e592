//! The job for a folder that holds code or lies in a git repository.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use toml::Value;

use super::detect;
use super::hosts::{HostLists, Lookup};
use super::project::Project;

/// The everyday git commands that are granted. Pushing, `reset` and `clean` still ask.
const GIT: &str = "status diff log show grep blame ls-files rev-parse add commit rm mv restore \
    checkout switch branch stash";

/// The everyday commands for files that are granted. On Windows none prints a file, since no sandbox would hide one.
const FILES: &[&str] = match crate::os::IS_WINDOWS {
    true => &["dir", "where", "mkdir"],
    false => &[
        "ls", "cat", "head", "tail", "wc", "grep", "rg", "find", "diff", "test", "which", "pwd",
        "mkdir", "sed -n",
    ],
};

/// The text of a job file that still lacks its model, and what to tell the user of it.
pub(super) struct JobDraft {
    pub(super) text: String,
    pub(super) notes: Vec<String>,
}

pub(super) fn is_in_git(folder: &Path) -> bool {
    folder.ancestors().any(|it| it.join(".git").exists())
}

/// Drafts the job for `folder`. Returns `None` if the folder has neither git nor a known toolchain.
pub(super) fn job(folder: &Path, lookup: Option<Lookup>) -> Option<JobDraft> {
    let Project { toolchains, tests, setup, commands, caches, hosts, mut notes } =
        detect::project(folder);
    let has_git = is_in_git(folder);
    if toolchains.is_empty() && !has_git {
        return None;
    }
    let git = GIT.split(' ').filter(|_| has_git).map(|it| format!("git {it}"));
    let commands = commands.into_iter().chain(git).chain(FILES.iter().copied().map(Into::into));
    let grants: String = commands
        .map(|it| format!("  {{ tool = \"shell\", command = {} }},\n", Value::from(it)))
        .collect();
    let HostLists { allowed: hosts, trusted } = hosts.finish(lookup, &mut notes);
    let (domains, trusted) = (Value::from(hosts.clone()), Value::from(trusted));
    let test = tests.join(" && ");
    let until = match tests.is_empty() {
        true => "# until = \"make test\"       # the job goes on until this passes".into(),
        false => format!("until = {}    # the job goes on until this passes", Value::from(&*test)),
    };
    let system = test.split([' ', '(']).find(|it| it.ends_with("/bin/activate")).map(|file| {
        let advice = format!(
            "Start each command that needs the project's Python environment with `. {file} &&`."
        );
        format!("system = {}\n", Value::from(advice))
    });
    let caches = Value::from(Vec::from_iter(caches.iter().map(|cache| cache.as_str())));
    // A whole line is replaced, so that text from the repository is never taken for a marker.
    let filled = |line: &str| match line {
        "# UNTIL" => format!("{until}\n"),
        "# SYSTEM" => system.clone().unwrap_or_default(),
        "# TRUSTED" => format!("trusted_domains = {trusted}\n"),
        "# GRANTS" => format!(
            "grants = [\n{grants}  {{ tool = \"delete_file\" }},     # `flyball undo` brings a file back\n]\n"
        ),
        "# DOMAINS" => format!("allowed_domains = {domains}\n"),
        "# CACHES" => format!("caches = {caches}\n"),
        line => format!("{line}\n"),
    };
    let mut text: String = include_str!("repository.toml").lines().map(filled).collect();
    for command in &setup {
        let command = Value::from(command.as_str());
        text += &format!("\n[[setup]]\ncommand = {command}\nallowed_domains = {domains}\n");
        text += "timeout = \"20m\"\nidempotent = true\n";
    }

    let mut summary = vec![match tests.is_empty() {
        true => "No test command was found: set `until` if there is one.".into(),
        false => format!(
            "Found {}. The job goes on until `{test}` passes.",
            Vec::from_iter(toolchains).join(", ")
        ),
    }];
    summary.extend(setup.iter().map(|command| format!("It first runs `{command}`.")));
    summary.extend((!hosts.is_empty()).then(|| format!("It may reach {}.", hosts.join(", "))));
    Some(JobDraft { text, notes: summary.into_iter().chain(notes).collect() })
}

/// Lists the job file in the repository's `info/exclude`, so that `git add -A` passes over it.
pub(super) fn exclude(folder: &Path, name: &str) -> io::Result<()> {
    let mut git = Command::new("git");
    git.args(["rev-parse", "--git-path", "info/exclude", "--show-prefix"]);
    let output = git.current_dir(folder).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
    let printed = String::from_utf8(output.stdout).map_err(io::Error::other)?;
    let lines = Vec::from_iter(printed.lines());
    let ([file, prefix], false) = (&lines[..], name.contains('\n')) else {
        return Err(io::Error::other("its path has a line break"));
    };
    let escaped = prefix.chars().chain(name.chars()).map(|letter| match letter {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    let (file, entry) = (folder.join(file), format!("/{}", escaped.collect::<String>()));
    fs::create_dir_all(file.parent().unwrap_or(folder))?;
    let mut list = OpenOptions::new().append(true).create(true).open(&file)?;
    let listed = fs::read(&file)?;
    if listed.split(|byte| *byte == b'\n').any(|line| line == entry.as_bytes()) {
        return Ok(());
    }
    let line_end = if listed.last().is_some_and(|byte| *byte != b'\n') { "\n" } else { "" };
    writeln!(list, "{line_end}{entry}")
}
