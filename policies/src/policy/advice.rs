//! Tells a model why no grant covers its call, and what is granted.

use super::grant::{Grant, MissingGrant};
use crate::command::{Granted, LocatedCommand, Shell, Unreadable};

/// The most grants and commands that are listed.
const MAX_LISTED: usize = 150;
/// The most characters that are quoted of one command.
const MAX_QUOTED: usize = 200;

/// What a granted line may not have, and which commands it may have without a grant.
fn line_rules(shell: Shell) -> (&'static str, &'static str) {
    match shell {
        Shell::Posix => (
            "variable, substitution, assignment, loop, here-document or redirect to a file",
            "`head`, `tail`, `grep`, `sort`, `uniq` or `wc`",
        ),
        Shell::Cmd => (
            "`%`, `^`, `!`, parenthesis, line break, `set`, `call`, redirect to a file, operator or \
             quote inside quotes, or `/` in a program's name",
            "`findstr` or `sort`",
        ),
    }
}

/// Sentences that name the gap and list `grants`, which are those of the call's tool.
pub(super) fn advice(
    gap: &MissingGrant,
    grants: &[(&Grant, Option<&Granted>)],
    shell: Shell,
) -> String {
    let (refused, filters) = line_rules(shell);
    let mut sentences = match gap {
        MissingGrant::Arguments => vec!["No grant covers this call.".into()],
        MissingGrant::Unreadable(Unreadable { part }) => vec![format!(
            "No grant can cover {}: a granted line is made of plain commands, with no {refused}.",
            part.as_deref().map_or("this line".into(), quoted)
        )],
        MissingGrant::Commands(steps) => {
            steps.iter().take(MAX_LISTED).map(|step| lacking(step, grants)).collect()
        }
    };
    let mut listed = Vec::from_iter(grants.iter().take(MAX_LISTED).map(described));
    if grants.len() > MAX_LISTED {
        listed.push(format!("and {} more", grants.len() - MAX_LISTED));
    }
    sentences.push(match listed.is_empty() {
        true => "The job has no grant for this tool (`policy.grants`).".into(),
        false => format!("What is granted (`policy.grants`): {}.", listed.join(", ")),
    });
    if grants.iter().any(|(_, command)| command.is_some()) {
        sentences.push(format!(
            "Beside a granted command, a line may have `cd` within the workspace, `echo`, `2>&1`, and \
             {filters} on a pipe."
        ));
    }
    sentences.join(" ")
}

fn lacking(step: &LocatedCommand, grants: &[(&Grant, Option<&Granted>)]) -> String {
    let commands = grants.iter().filter(|(grant, _)| grant.when.is_empty() && grant.path.is_none());
    let near = commands.filter_map(|(_, command)| *command).find(|it| it.leads(&step.command));
    let why = match near {
        Some(near) if near.is_exact() && near.command() != &step.command => format!(
            ": the grant {} names what it removes or overwrites, and takes no further word",
            quoted(&near.command().text())
        ),
        Some(near) => format!(
            ": the paths in the grant {} start at the workspace, and this command may run in \
             another folder",
            quoted(&near.command().text())
        ),
        None if step.command.words[0].fixed() == Some("cd") && !step.is_cd_inside => {
            ": it may leave the workspace or pass through a link".into()
        }
        None => String::new(),
    };
    format!("No grant covers {}{why}.", quoted(&step.command.text()))
}

fn described((grant, command): &(&Grant, Option<&Granted>)) -> String {
    let command = command.map(|it| {
        quoted(&it.command().text()) + if it.is_exact() { " with nothing after it" } else { "" }
    });
    let path = grant.path.as_deref().map(|glob| format!("paths that match {}", quoted(glob)));
    let when = (!grant.when.is_empty()).then(|| {
        format!("arguments that meet {}", quoted(&serde_json::json!(grant.when).to_string()))
    });
    Vec::from_iter([command, path, when].into_iter().flatten()).join(" and ")
}

fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED).collect();
    format!("`{start}{}`", if start.len() < text.len() { "…" } else { "" })
}
