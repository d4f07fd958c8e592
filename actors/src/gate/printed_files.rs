//! Learns the secrets that a command has printed without their names, from the files that they stand in.
//!
//! A row of a table shows nothing of its header. The file does, and the command line or the output
//! most often names that file.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use flyball_policies::boundary::Access;
use flyball_policies::placeholder::unnamed_secrets;

use crate::record::ending::Halt;
use crate::run::Run;
use crate::run::tool::CheckedCall;
use crate::workspace::{Follow, Workspace};

/// The most names that are tried for one call.
const MAX_NAMES: usize = 256;
/// The most bytes that are read for one call, and the most of one file.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILE_BYTES: u64 = 8 << 20;
/// A file with a NUL among this many first bytes is not text.
const PROBE_BYTES: u64 = 4096;

/// Teaches the redactor the secrets in `output` that only their files give away.
pub(super) async fn learn(run: &Arc<Run>, call: &CheckedCall, output: &str) -> Result<(), Halt> {
    let scanner =
        run.log.redacting(|redactor| redactor.hides().then(|| redactor.scanner().clone()));
    let Some(scanner) = scanner else { return Ok(()) };
    let (run, workspace) = (Arc::clone(run), call.tool.workspace.clone());
    let line = call.arguments["command"].as_str().unwrap_or_default().to_owned();
    let paths = Vec::from_iter(call.paths.iter().map(|it| it.to_string_lossy().into_owned()));
    // The model can ask for the part of the output that was cut.
    let outputs = [output.to_owned(), call.attachments().uncut.clone().unwrap_or_default()];
    let work = move || {
        let names = paths.into_iter().chain(names_in_line(&workspace, &line));
        let names = names.chain(outputs[0].lines().filter_map(name_in_output).map(str::to_owned));
        let (mut tried, mut left) = (BTreeSet::new(), MAX_BYTES);
        let names = names.filter(|name| tried.insert(name.clone())).take(MAX_NAMES);
        let texts = names.filter_map(|name| text_of(&workspace, &name, &mut left, &outputs[0]));
        let secrets = unnamed_secrets(&scanner, texts, &outputs);
        run.log.redacting(|redactor| redactor.placeholders().hold_all(&secrets));
    };
    tokio::task::spawn_blocking(work).await.map_err(Halt::failed)
}

/// The words of a command line as paths, also from the folder of an earlier `cd`. A wrong guess costs
/// only a look, so the line is not parsed.
fn names_in_line(workspace: &Workspace, line: &str) -> Vec<String> {
    let bare = line.split(|it: char| it.is_whitespace() || "'\"`;&|<>()=,".contains(it));
    let quoted = ['\'', '"'].into_iter().flat_map(|quote| line.split(quote).skip(1).step_by(2));
    let words = bare.chain(quoted).filter(|it| !it.is_empty() && !it.starts_with('-'));
    let (mut names, mut folder, mut is_after_cd) = (Vec::new(), String::new(), false);
    for word in words.take(MAX_NAMES) {
        let name = Path::new(&folder).join(word).to_string_lossy().into_owned();
        if std::mem::replace(&mut is_after_cd, word == "cd") {
            folder = name;
            continue;
        }
        names.extend(matching(workspace, &name).unwrap_or_default());
        names.extend([name, word.to_owned()]);
    }
    names
}

/// The paths that `pattern` stands for, if its last part has a `*`.
fn matching(workspace: &Workspace, pattern: &str) -> Option<Vec<String>> {
    let (folder, last) = pattern.rsplit_once('/').unwrap_or((".", pattern));
    let (start, end) = (last.split_once('*')?.0, last.rsplit_once('*')?.1);
    let entries = workspace.admit(folder, Follow::All, Access::List).ok()?.read_dir().ok()?;
    let names = entries.flatten().filter_map(|it| it.file_name().into_string().ok());
    let fitting = names.filter(|name| name.starts_with(start) && name.ends_with(end));
    Some(fitting.take(MAX_NAMES).map(|name| format!("{folder}/{name}")).collect())
}

/// The file that a line of a diff or of `grep` names.
fn name_in_output(line: &str) -> Option<&str> {
    let name = line.strip_prefix("+++ b/").or_else(|| Some(line.split_once(':')?.0))?;
    Some(name.trim_end()).filter(|it| it.contains(['.', '/']) && !it.starts_with(' '))
}

/// The text of a file that the job may read. Of a long one it is the start with `output` after it, so
/// that a header still names the columns of rows from further down.
fn text_of(workspace: &Workspace, name: &str, left: &mut u64, output: &str) -> Option<String> {
    let path = workspace.admit(name, Follow::All, Access::Read).ok()?;
    let (file, mut bytes) = (workspace.file(&path).ok()?, Vec::new());
    (&file).take(PROBE_BYTES).read_to_end(&mut bytes).ok()?;
    if bytes.contains(&0) {
        return None;
    }
    *left -= (&file).take(MAX_FILE_BYTES.min(*left)).read_to_end(&mut bytes).ok()? as u64;
    if file.metadata().ok()?.len() > bytes.len() as u64 {
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        bytes.extend(output.as_bytes());
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
