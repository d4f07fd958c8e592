//! What a job's model is told of its surroundings and its project, as they were when the job first started.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::hash::Hash;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Briefing {
    pub date: jiff::civil::Date,
    pub audience: Audience,
    /// The project's instructions, each after those of the folders above it.
    pub instructions: Vec<Instructions>,
    pub skills: Vec<Skill>,
}

/// Who follows the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    Nobody,
    /// Someone answers approval requests.
    Approver,
    /// A person writes the messages and reads the answers.
    Person,
}

/// One `AGENTS.md` or `CLAUDE.md`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instructions {
    /// The file's path from the workspace. It starts with `..` for one above.
    pub path: PathBuf,
    /// The file that was read, with its links resolved.
    pub file: PathBuf,
    pub text: String,
    /// The hash of the file's bytes.
    pub digest: Hash,
}

/// One `SKILL.md`, without its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub file: PathBuf,
    pub digest: Hash,
}

impl Briefing {
    /// Each file that the briefing draws on, with its hash.
    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, Hash)> {
        let instructions = self.instructions.iter().map(|it| (&it.file, it.digest));
        instructions.chain(self.skills.iter().map(|it| (&it.file, it.digest)))
    }
}
