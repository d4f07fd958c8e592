//! Reads `records/KIND/NAME.json` and `sources.txt`, in which earlier releases kept the registry.

use std::fs;
use std::path::{Path, PathBuf};

use flyball_actors::store::StoreError;
use flyball_policies::document::Fault;
use flyball_policies::provenance::{ArtifactKind, TrustedSource};

use super::artifact::Artifact;
use super::files::{at, unless_missing};
use crate::error::Error;

/// Reads every record file in the `artifacts` folder.
pub(super) fn records(artifacts: &Path) -> Result<Vec<(PathBuf, Artifact)>, StoreError> {
    let (root, mut records) = (artifacts.join("records"), Vec::new());
    for kind in ArtifactKind::ALL {
        let folder = root.join(kind.as_str());
        let entries = unless_missing(fs::read_dir(&folder)).map_err(at(&folder))?;
        for entry in entries.into_iter().flatten() {
            let path = entry.map_err(at(&folder))?.path();
            if path.extension().is_some_and(|it| it == "json")
                && let Some(bytes) = unless_missing(fs::read(&path)).map_err(at(&path))?
            {
                let damaged = |why: String| {
                    let file = path.display();
                    StoreError::Io(format!("{file} is damaged ({why}); delete that file"))
                };
                let record: Artifact =
                    serde_json::from_slice(&bytes).map_err(|it| damaged(it.to_string()))?;
                // A stray copy of a record must not bring back a consent that was withdrawn.
                if path != root.join(format!("{}.json", record.id)) {
                    return Err(damaged(format!("it holds the record of {}", record.id)));
                }
                records.push((path, record));
            }
        }
    }
    Ok(records)
}

/// Reads a file with one source on each line and `#` before comments, if it exists.
pub(super) fn sources(file: &Path) -> Result<Option<Vec<TrustedSource>>, Error> {
    let Some(text) = unless_missing(fs::read_to_string(file)).map_err(at(file))? else {
        return Ok(None);
    };
    let entries = (1..).zip(text.lines().map(without_comment)).filter(|(_, it)| !it.is_empty());
    let parsed = entries.map(|(line, text)| {
        text.parse().map_err(|why| {
            let mut fault = Box::new(Fault::new("", why));
            fault.line = Some(line);
            Error::Invalid { fault, file: Some(file.into()) }
        })
    });
    parsed.collect::<Result<_, _>>().map(Some)
}

fn without_comment(line: &str) -> &str {
    let entry = line.split('#').next().unwrap_or_default();
    entry.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}
