//! The built-in system prompt: where the model works, and by which rules.

use std::env::consts::{ARCH, OS};

use flyball_actors::gate::Plan;
use flyball_actors::record::briefing::{Audience, Briefing};
use flyball_actors::sandbox::shell_name;
use flyball_policies::command::Shell;
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::policy::Grant;
use flyball_policies::privacy::Mode;
use flyball_policies::scan::{Cuts, Scanner};
use flyball_policies::verdict::Decision;

use super::give_up;
use crate::settings::Settings;

/// The most [`weight`] for each part that the job decides. They keep the whole prompt under 700 tokens.
const GRANTS_WEIGHT: usize = 520;
const TOOLS_WEIGHT: usize = 130;
const HOSTS_WEIGHT: usize = 150;
const UNTIL_WEIGHT: usize = 190;

/// A letter is about a third of a token, and a digit or a sign is often a whole one.
fn weight(letter: char) -> usize {
    if letter.is_ascii_alphabetic() || letter == ' ' { 1 } else { 3 }
}

/// As many of `items` as weigh at most `room`, and the number of the others.
fn listed(items: impl IntoIterator<Item = impl AsRef<str>>, mut room: usize) -> String {
    let (mut shown, mut others) = (Vec::new(), 0);
    for item in items {
        match room.checked_sub(item.as_ref().chars().chain(", ".chars()).map(weight).sum()) {
            Some(left) => {
                room = left;
                shown.push(item.as_ref().to_owned());
            }
            None => others += 1,
        }
    }
    let text = shown.join(", ");
    if others == 0 { text } else { format!("{text} and {others} more") }
}

/// Each grant in a few words. Those for the subcommands of one program become `git add|diff`.
fn described<'a>(grants: impl Iterator<Item = &'a Grant>) -> Vec<String> {
    let (mut all, mut last_program) = (Vec::<String>::new(), None);
    for Grant { tool, path, command, when, .. } in grants {
        let is_plain = tool == "shell" && path.is_none() && when.is_empty();
        let subcommand = command
            .as_deref()
            .and_then(|it| it.split_once(' '))
            .filter(|it| is_plain && !it.1.contains(' '));
        let program = std::mem::replace(&mut last_program, subcommand.map(|it| it.0));
        match (subcommand, all.last_mut()) {
            (Some((same, word)), Some(last))
                if program == Some(same) && last.len() < GRANTS_WEIGHT / 4 =>
            {
                *last += &format!("|{word}")
            }
            _ => {
                let tool = Some(tool.clone()).filter(|it| it != "shell" || command.is_none());
                let path = path.as_ref().map(|it| format!("on {it}"));
                let when = (!when.is_empty()).then(|| "with certain arguments".into());
                all.push(
                    Vec::from_iter([tool, command.clone(), path, when].into_iter().flatten())
                        .join(" "),
                );
            }
        }
    }
    all
}

fn permissions(settings: &Settings, plan: &Plan) -> String {
    let verdicts = plan.verdicts();
    let asking = Vec::from_iter(
        verdicts.iter().filter(|(_, it)| it.decision == Decision::Ask).map(|it| &it.0.name),
    );
    if asking.is_empty() {
        return "All your tools run without approval.".into();
    }
    let grants = settings
        .policy
        .grants
        .iter()
        .filter(|it| it.tool.ends_with('*') || asking.contains(&&it.tool));
    let mut text = format!("Calls of {} need approval", listed(&asking, TOOLS_WEIGHT));
    if grants.clone().next().is_some() {
        text += &format!(
            ", unless they start with or match a grant: {}",
            listed(described(grants.clone()), GRANTS_WEIGHT)
        );
    }
    text += ". Your other tools need none.";
    if grants.clone().any(|it| it.command.is_some()) {
        text += match Shell::HOST {
            Shell::Posix => {
                " Granted commands can be joined with && or ; and piped to head, tail or grep, after a `cd` within the workspace too. \
                Variables, $(...) and redirects to files may need approval."
            }
            Shell::Cmd => {
                " Granted commands can be joined with && and piped to findstr, after a `cd` within the workspace too. \
                A line with % ^ ! or brackets, or with a redirect to a file, needs approval."
            }
        };
    }
    text
}

/// What holds for every conversation of the job.
pub(super) fn rules(settings: &Settings, plan: &Plan, briefing: &Briefing) -> String {
    let is_offered = |name: &str| plan.usable().iter().any(|it| it.manifest().name == name);
    let has_network = is_offered("shell") || is_offered("fetch_url");
    let hosts = match &settings.sandbox.allowed_domains[..] {
        _ if !has_network || settings.sandbox.level < SandboxLevel::Full => None,
        [] => Some("You have no network.".into()),
        hosts => Some(format!(
            "You can reach only these hosts, and once you have read files that may need approval: {}.",
            listed(hosts, HOSTS_WEIGHT)
        )),
    };
    let place = format!(
        "You are an agent with tools. Your workspace is {}, and relative paths start there.\n\
         System: {OS} {ARCH}. Shell: {}. The job began on {}.",
        settings.workspace.display(),
        shell_name(),
        briefing.date
    );
    let audience = match briefing.audience {
        _ if settings.ask_user => "You can put a question to the user with `ask_user`.",
        Audience::Nobody => {
            "Nobody is watching. Ask no questions, and expect no approval: decide and go on."
        }
        Audience::Approver => {
            "Someone is watching and can approve calls, but cannot answer questions."
        }
        Audience::Person => "You are talking with a person, who reads your answers and can reply.",
    };
    let placeholders = (settings.privacy.mode == Mode::Redact).then(|| {
        "Secrets and personal data appear as placeholders of the form [REDACTED:kind], while the files hold the real \
         values. Copy a placeholder exactly to mean its value in a file tool or in your answer. Commands take none."
            .to_owned()
    });
    let edits = is_offered("edit_file") && is_offered("shell");
    let edits = edits
        .then(|| "Read, search and edit with the file tools rather than the shell.".to_owned());
    let lines = [
        Some(place),
        Some(audience.into()),
        Some(permissions(settings, plan)),
        hosts,
        edits,
        placeholders,
    ];
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}

/// How the job's own conversation ends.
pub(super) fn ending(settings: &Settings, plan: &Plan, scanner: &Scanner) -> String {
    let mut text =
        "To end, reply without a tool call, and say what is done and what is not.".to_owned();
    if let Some(until) = &settings.until {
        let (whole, mut sum) = (&until.command[..], 0);
        let end = whole.find(|it| {
            sum += weight(it);
            sum > UNTIL_WEIGHT
        });
        let end = end.map(|end| Cuts::new(scanner, whole, end..end).before(end, 0).unwrap_or(0));
        let command = &whole[..end.unwrap_or(whole.len())];
        let more = if command.len() < until.command.len() { "..." } else { "" };
        text += &format!(
            " Then `{command}{more}` runs, and you must go on until it passes. Do not weaken that check."
        );
    }
    if plan.usable().iter().any(|it| give_up::is_own(it.manifest())) {
        text += " If the task cannot be done, call `give_up`.";
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subcommands_of_one_program_share_its_name() {
        let shell = |words| Grant::tool("shell").command(words);
        let grants = [
            shell("git add"),
            shell("git diff"),
            shell("npm run build"),
            shell("ls"),
            Grant::tool("delete_file").path("out/**"),
        ];
        assert_eq!(
            listed(described(grants.iter()), 99),
            "git add|diff, npm run build, ls, delete_file on out/**"
        );
        assert_eq!(listed(described(grants.iter()), 24), "git add|diff, ls and 2 more");
        let many =
            Vec::from_iter((0..60).map(|n| Grant::tool("shell").command(format!("make t{n}"))));
        assert!(listed(described(many.iter()), GRANTS_WEIGHT).starts_with("make t0|t1|"));
    }
}
