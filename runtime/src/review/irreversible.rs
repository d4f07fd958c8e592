//! What an undo cannot take back.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fmt, io};

use flyball_actors::gate::Recorded;
use flyball_actors::journal::TimedRecord;
use flyball_actors::journal::workspace_history::WorkspaceHistory;
use flyball_actors::record::call::CallId;
use flyball_actors::workspace::undo::{Leftover, Objects, ignored_folders};
use flyball_policies::isolation::SandboxLevel;
use flyball_policies::manifest::SideEffect;
use serde::Serialize;

use super::{lossy, reached, unjudged};
use crate::settings::Settings;
use crate::tools::builtin;

/// Something that a job did, or may have done, and that an undo leaves as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text describes its fields")]
pub enum Remainder {
    /// The file or folder at `path` is not as it was.
    #[non_exhaustive]
    File {
        #[serde(serialize_with = "lossy")]
        path: PathBuf,
        reason: String,
    },
    /// The job reached `host`, first in `step`.
    #[non_exhaustive]
    Network { step: u64, host: String },
    /// `call` ran a tool whose effects Flyball does not know, or ran while capture was off.
    #[non_exhaustive]
    Call { call: CallId, tool: String, reason: String },
    /// Commands could write in `place`, where nothing is captured. Whether they did is not known.
    #[non_exhaustive]
    Unwatched { place: String },
}

impl fmt::Display for Remainder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, reason } => write!(f, "{path:?}: {reason}"),
            Self::Network { step, host } => {
                write!(f, "what it sent to {host}, from step {step} on")
            }
            Self::Call { call, tool, reason } => write!(f, "call {call} ({tool}): {reason}"),
            Self::Unwatched { place } => write!(f, "whatever commands wrote {place}"),
        }
    }
}

pub(super) fn of_file((path, why): (PathBuf, Leftover)) -> Remainder {
    Remainder::File { path, reason: why.to_string() }
}

/// What a job did beyond the captured files, from its step `first` on.
pub(super) fn of_steps(
    objects: &Objects,
    (settings, past, history): (&Settings, &[TimedRecord], &WorkspaceHistory),
    first: u64,
) -> io::Result<Vec<Remainder>> {
    let (mut remains, mut hosts, mut outside) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (step, host, port) in reached(past) {
        if step >= first && hosts.insert((host, port)) {
            remains.push(Remainder::Network { step, host: format!("{host}:{port}") });
        }
    }
    // The captures around commands, which are of the whole workspace.
    let calls = Recorded::all(past);
    let authors = unjudged(past, &calls).filter(|call| call.step() >= first);
    let authors = authors.filter(|call| !history.observed.contains(call));
    let mut commands: Vec<_> = authors.map(|call| history.captures.get(call)).collect();
    for recorded in calls.iter().filter(|it| it.started && it.subject.call.step() >= first) {
        let (call, tool) = (&recorded.subject.call, &recorded.subject.tool);
        let (effect, capture) = (recorded.manifest.side_effect, history.captures.get(call));
        let reason = if builtin::is_search(tool) {
            Some("it sent a query to a search engine")
        } else if settings.exec.is_some() && !settings.is_gateway() {
            // The call ran within the agent's own command.
            continue;
        } else if !builtin::is_own(settings, tool) && effect != SideEffect::None {
            Some("all that it did apart from the workspace's files")
        } else {
            (effect.changes() && !history.is_captured(call))
                .then_some("what it changed was not captured, as with `undo.capture` off")
        };
        let (call, tool) = (call.clone(), tool.clone());
        remains.extend(reason.map(|reason| Remainder::Call { call, tool, reason: reason.into() }));
        if effect.changes() && !history.observed.contains(&recorded.subject.call) {
            outside.extend(recorded.paths.iter().filter(|it| !it.starts_with(&settings.workspace)));
            if builtin::is_opaque(settings, &recorded.manifest) {
                commands.push(capture);
            }
        }
    }
    let reason = "not captured: it is outside the workspace";
    remains.extend(
        outside.into_iter().map(|it| Remainder::File { path: it.clone(), reason: reason.into() }),
    );
    let Some(capture) = commands.pop() else { return Ok(remains) };
    let ignored = capture.map(|it| ignored_folders(objects, *it)).transpose()?.unwrap_or_default();
    let beyond = match settings.sandbox.level {
        SandboxLevel::Full if !settings.sandbox.allow_weaker => {
            let of_commands = settings.setup_and_finish().flat_map(|(.., it)| &it.write);
            settings
                .sandbox
                .write
                .iter()
                .chain(of_commands)
                .map(|it| format!("in {it:?}"))
                .collect()
        }
        _ => vec!["outside the workspace, since the sandbox may not have confined them".to_owned()],
    };
    let ignored = ignored.iter().map(|folder| format!("in the ignored folder {folder:?}"));
    remains.extend(ignored.chain(beyond).map(|place| Remainder::Unwatched { place }));
    Ok(remains)
}
