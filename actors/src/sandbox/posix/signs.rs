//! Reads a call's output for signs that the sandbox was in its way.
//!
//! The kernel tells only the program, so this goes by what the program printed. It decides nothing.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flyball_policies::boundary::{Access, Boundary, Rule, Scope, Violation};

use super::layout::{Layout, Visibility};
use crate::sandbox::Exit;
use crate::sandbox::hint::{Signs, over};
use crate::workspace::{Repository, real_path};

const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 1000;
const MAX_VIOLATIONS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Symptom {
    Denied,
    Unwritable,
    Absent,
}

#[rustfmt::skip]
const SYMPTOMS: &[(Symptom, &[&str])] = &[
    (Symptom::Unwritable, &["ead-only file system", "EROFS", "resource busy", "EBUSY"]),
    (Symptom::Denied, &["ermission denied", "EACCES", "can only add regular files", "unsupported file type", "not uptodate"]),
    (Symptom::Absent, &["o such file or directory", "No such file", "ENOENT", "Directory nonexistent",
                        "not found", "can't cd to", "not a git repository:", "not appear to be a git repository"]),
];

#[rustfmt::skip]
const SIGNS: &[(&[&str], &str)] = &[
    (&["Network is unreachable", "ENETUNREACH", "failure in name resolution", "ould not resolve host", "EAI_AGAIN"],
     "the network is closed, except by HTTP proxy to the hosts in `sandbox.allowed_domains`"),
    (&["ECONNREFUSED 127.", "connect to localhost", "connect to 127."],
     "the job has a loopback of its own; for a server on the machine's, add its address to `sandbox.allowed_domains`"),
    (&["File too large", "EFBIG"], "no file may grow past `sandbox.max_file_size`"),
    (&["No space left on device", "ENOSPC"], "/tmp and the home folder together hold at most `sandbox.memory`"),
    (&["Cannot fork", "fork: retry", "can't start new thread"], "the job may have only `sandbox.max_processes` processes and threads"),
    (&["nable to write new index", "nable to write index", "nable to write new_index", "ould not write new index"],
     "git's index is as it was, but files in the workspace may have changed; see `git status`"),
    (&["gpg failed to sign", "ouldn't load public key"],
     "signing keys stay outside; commit with `--no-gpg-sign`, or the job can name the key in `sandbox.read`"),
    (&["unable to normalize alternate object path", "check .git/objects/info/alternates"],
     "the repository borrows objects from another, whose folder the job can add to `sandbox.read`"),
    (&["Device or resource busy", "EBUSY"], "a hidden or protected file, and a folder that holds one, cannot be moved or removed"),
];

/// How programs that make sandboxes of their own report that they cannot.
const NESTING: &[&str] = &["unshare failed", "create new namespace", "move to new namespace"];

/// `asked` is the command's text. In the output of one that succeeded, only paths that it names count.
pub(in crate::sandbox) fn read_signs(
    asked: &str,
    exit: Exit,
    output: &str,
    boundary: &Boundary,
) -> Signs {
    let failed = exit != Exit::Code(0);
    let layout = LazyLock::new(|| Layout::new(boundary));
    let mut signs = Signs::default();

    let symptom_of = |line: &str| SYMPTOMS.iter().find(|it| mentions(line, it.1)).map(|it| it.0);
    let lines = output.lines().filter(|line| line.len() <= MAX_LINE_BYTES);
    for (symptom, line) in lines.filter_map(|it| symptom_of(it).zip(Some(it))).take(MAX_LINES) {
        let mut named = words(line).filter(|word| failed || asked.contains(word));
        let found = named.find_map(|word| violation(word, symptom, line, boundary, &layout));
        // A shell gives these for a program that it cannot start, and begins its message with its name.
        let ran = matches!(exit, Exit::Code(126 | 127)) && line.contains("sh: ");
        let found =
            found.map(|it| if ran { Violation { scope: Scope::Execute, ..it } } else { it });
        if signs.violations.len() < MAX_VIOLATIONS {
            signs.violations.extend(found.filter(|it| !signs.violations.contains(it)));
        }
    }
    match exit {
        Exit::OverLimit(limit) => signs.remarks.push(over(limit, "it")),
        _ if exit == Exit::Signal(libc::SIGSYS) || failed && mentions(output, NESTING) => {
            let path = "a program in this call".to_owned();
            signs.violations.push(Violation {
                scope: Scope::Execute,
                rule: Rule::SystemCall,
                path,
            });
        }
        _ if failed => {
            let shown = SIGNS.iter().filter(|(phrases, _)| mentions(output, phrases));
            signs.remarks.extend(shown.map(|(_, remark)| (*remark).to_owned()));
        }
        _ => {}
    }
    signs
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// What may be a path in an error message: quoted parts, and then words from the last to the first.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    // Most messages begin with the name of the program.
    let is_program = |word: &str| !word.contains(' ') && word.contains("bin/");
    let rest = line.split_once(": ").filter(|it| is_program(it.0)).map_or(line, |it| it.1);
    let bare = rest.split(|c: char| c.is_whitespace() || "'\"`‘’(),".contains(c)).rev();
    quoted.chain(bare.map(|word| word.trim_end_matches([':', '.']))).filter(|word| !word.is_empty())
}

fn violation(
    word: &str,
    symptom: Symptom,
    line: &str,
    boundary: &Boundary,
    layout: &Layout,
) -> Option<Violation> {
    // Git names the files of a checkout from the top of the repository.
    let is_checkout =
        mentions(line, &["cannot create directory at '", "error: unable to create file "]);
    let top =
        is_checkout.then(|| Repository::find(boundary.workspace())).flatten().map(|it| it.top);
    let path = real_path(&top.as_deref().unwrap_or(boundary.workspace()).join(word)).ok()?;
    let visibility = layout.visibility(&path);
    let is_shared =
        matches!(visibility, Some(Visibility::System | Visibility::Toolchain | Visibility::Cache));
    let is_public = || path.metadata().is_ok_and(|it| it.mode() & 0o004 != 0);
    let creates = mentions(line, &["create", "touch", "mkdir", "write"]);
    let access = match symptom {
        Symptom::Unwritable => Access::Write,
        _ if creates => Access::Write,
        _ => Access::Read,
    };
    let found = boundary.check(&path, access).err()?;
    let likely = match (found.rule, symptom) {
        // Any word is a path that a manifest leaves out.
        (Rule::Manifest, _) => word.contains('/') || path.exists(),
        (Rule::Outside, _) if path.starts_with("/proc") || path.parent().is_none() => false,
        (Rule::Outside, Symptom::Unwritable) => true,
        (Rule::Outside, Symptom::Denied) => creates || !(is_shared && is_public()),
        (Rule::Outside, Symptom::Absent) if is_shared => false,
        (Rule::Outside, Symptom::Absent) if visibility == Some(&Visibility::Private) => {
            is_on_machine(&path, creates, layout)
        }
        (Rule::Outside, Symptom::Absent) => word.starts_with(['/', '.']),
        (Rule::Depth | Rule::Unresolved, _) => false,
        (_, Symptom::Absent) => {
            !matches!(visibility, Some(Visibility::Read | Visibility::Write)) && !is_shared
        }
        _ => true,
    };
    likely.then(|| found.named(word))
}

/// Whether a path that is missing from a private folder is there in the machine's own.
fn is_on_machine(path: &Path, creates: bool, layout: &Layout) -> bool {
    let is_private_top =
        |folder: &Path| layout.shown(&[Visibility::Private]).any(|it| it == folder);
    let needed = if creates { path.parent().map(PathBuf::from) } else { Some(path.to_owned()) };
    needed.is_some_and(|it| it.exists() && !is_private_top(&it))
}
