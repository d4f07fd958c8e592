//! Gathers what a new job's model is told, and recalls it for a job that goes on.
//!
//! This folder reads a file only as the job's own file tools could, and must not word the prompt.

mod instructions;
mod skills;

use std::io::Read;
use std::path::{Path, PathBuf};

use flyball_actors::journal::TimedRecord;
use flyball_actors::record::Record;
use flyball_actors::record::briefing::{Audience, Briefing};
use flyball_actors::record::hash::Hash;
use flyball_actors::store::StoreError;
use flyball_actors::workspace::{Follow, PathError, PathProblem, Workspace};
use flyball_policies::boundary::Access;
use flyball_policies::privacy::{Class, Redactor};
use flyball_policies::verdict::Decision;

use super::planned::Planned;
use crate::driver::Opening;
use crate::error::Error;
use crate::job::Job;
use crate::settings::Settings;
use crate::tools::{builtin, decode_text};

/// No larger file is taken as instructions or as a skill.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A file's text, with the place that it was read from and the hash of its bytes.
struct ProjectFile {
    file: PathBuf,
    text: String,
    digest: Hash,
}

/// Reads the text at `path`, which links must not lead out of `root`. `None` if nothing is there, or the job's
/// rules hide it.
fn read(files: &Workspace, root: &Path, path: &Path) -> Result<Option<ProjectFile>, String> {
    let opened = files.admit(&path.to_string_lossy(), Follow::All, Access::Read);
    let (file, handle) = match opened.and_then(|it| Ok((it.clone(), files.file(&it)?))) {
        Ok((file, _)) if !file.starts_with(root) => {
            return Err("it is a link to another folder".into());
        }
        Ok(opened) => opened,
        Err(
            PathError::Violation(_)
            | PathError::Unusable { problem: PathProblem::Missing | PathProblem::NotFolder, .. },
        ) => {
            return Ok(None);
        }
        Err(PathError::Unusable { problem, .. }) => return Err(problem.to_string()),
    };
    let mut bytes = Vec::new();
    if handle.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|it| it.to_string())? as u64
        > MAX_FILE_BYTES
    {
        return Err("it is larger than 1 MiB".into());
    }
    let digest = Hash::of(&bytes);
    let text = decode_text(bytes).ok_or("it is not text")?.replace("\r\n", "\n");
    Ok(Some(ProjectFile { file, text, digest }))
}

/// Settles the job's briefing, and returns what each of its requests opens with. A job that began without a
/// briefing goes on without one.
pub(super) async fn brief(
    job: &Job,
    planned: &mut Planned,
    redactor: &Redactor,
    past: &[TimedRecord],
) -> Result<Opening, Error> {
    let is_offered = |wanted: fn(&str) -> bool| {
        planned
            .plan
            .verdicts()
            .iter()
            .any(|(tool, it)| wanted(&tool.name) && it.decision != Decision::Deny)
    };
    let has_tools = planned.settings.builtin_tools && is_offered(builtin::works_in_workspace);
    let can_read = is_offered(|name| name == "read_file");
    let stored = past.iter().find_map(|entry| match &entry.record {
        Record::ModelBriefed(briefing) => Some(Briefing::clone(briefing)),
        _ => None,
    });
    planned.briefing = match stored {
        _ if !has_tools => None,
        None if past.is_empty() => Some(gather(job, planned, redactor, can_read).await?),
        stored => stored,
    };
    let Planned { settings, plan, briefing, extensions, .. } = planned;
    if let Some(briefing) = briefing {
        // A file may have been classed since, or the model changed.
        let is_open =
            |file: &Path| settings.is_local() || plan.clearance.classes.of(file) == Class::Standard;
        briefing.instructions.retain(|it| settings.project_instructions && is_open(&it.file));
        let is_named = |file: &Path| settings.skills.iter().any(|it| file.starts_with(it));
        briefing.skills.retain(|it| {
            (settings.project_instructions || is_named(&it.file)) && is_open(&it.file)
        });
        briefing.audience = audience(job, settings);
        plan.config.instruction_digests = briefing.files().map(|(_, digest)| digest).collect();
    }
    Ok(Opening::new(
        settings,
        plan,
        briefing.as_ref(),
        extensions.instructions(plan),
        redactor.scanner(),
    ))
}

fn audience(job: &Job, settings: &Settings) -> Audience {
    match (settings.task.is_empty(), &job.approver) {
        (true, _) => Audience::Person,
        (false, Some(_)) => Audience::Approver,
        (false, None) => Audience::Nobody,
    }
}

async fn gather(
    job: &Job,
    planned: &mut Planned,
    redactor: &Redactor,
    can_read: bool,
) -> Result<Briefing, Error> {
    let audience = audience(job, &planned.settings);
    let (settings, scanner) = (planned.settings.clone(), redactor.scanner().clone());
    let (boundary, found) =
        (planned.plan.config.confinement.boundary.clone(), planned.instruction_files.clone());
    let gathered = tokio::task::spawn_blocking(move || {
        let (files, mut warnings) = (Workspace::new(boundary), Vec::new());
        let instructions = match settings.project_instructions {
            true => instructions::read_all(&files, &found, &settings, &scanner, &mut warnings),
            false => Vec::new(),
        };
        let skills =
            if can_read { skills::read_all(&files, &settings, &mut warnings) } else { Vec::new() };
        (Briefing { date: jiff::Zoned::now().date(), audience, instructions, skills }, warnings)
    });
    let (briefing, warnings) = gathered.await.map_err(|error| StoreError::Io(error.to_string()))?;
    planned.warnings.extend(warnings);
    Ok(briefing)
}
