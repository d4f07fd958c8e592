//! Changes as a patch in git's format.

use std::fmt::Write;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::objects::Objects;
use super::state::{Change, PathState};
use crate::workspace::diff::HunkWriter;

/// A patch must apply, so it is never cut short.
const HUNKS: HunkWriter = HunkWriter {
    timeout: Duration::from_secs(2),
    max_bytes: usize::MAX,
    skipped_lines: 0,
    short_ranges: true,
};

const LINK: u32 = 0o120_000;
const BASE_85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A file or link as git sees it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

/// Writes the patch for one change. It is empty for what git's format cannot express: a folder, a
/// mode other than the owner's right to execute, content that is not in the store, or a path
/// outside the workspace.
pub fn patch(objects: &Objects, change: &Change) -> io::Result<String> {
    let mut out = String::new();
    if change.omission().is_some() || change.path.is_absolute() {
        return Ok(out);
    }
    let (old, new) = (blob(objects, &change.before)?, blob(objects, &change.after)?);
    let mut section =
        |old, new| section(&mut out, &change.path, old, new).map_err(io::Error::other);
    match (&old, &new) {
        _ if old == new => {}
        (Some(a), Some(b)) if (a.mode == LINK) != (b.mode == LINK) => {
            section(Some(a), None)?;
            section(None, Some(b))?;
        }
        _ => section(old.as_ref(), new.as_ref())?,
    }
    Ok(out)
}

fn blob(objects: &Objects, state: &PathState) -> io::Result<Option<Blob>> {
    Ok(match state {
        PathState::File { mode, content, .. } => {
            let mode = if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 };
            Some(Blob { mode, bytes: objects.get(*content)? })
        }
        PathState::Link { target } => {
            Some(Blob { mode: LINK, bytes: target.as_encoded_bytes().to_vec() })
        }
        _ => None,
    })
}

fn section(
    out: &mut String,
    path: &Path,
    old: Option<&Blob>,
    new: Option<&Blob>,
) -> std::fmt::Result {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    writeln!(out, "diff --git {a} {b}")?;
    let mut same_mode = String::new();
    match (old.map(|it| it.mode), new.map(|it| it.mode)) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {old:o}"),
        (Some(old), Some(new)) => writeln!(out, "old mode {old:o}\nnew mode {new:o}")?,
        (Some(old), None) => writeln!(out, "deleted file mode {old:o}")?,
        (None, new) => writeln!(out, "new file mode {:o}", new.unwrap_or_default())?,
    }
    let [old, new] = [old, new].map(|blob| blob.map(|it| &it.bytes[..]));
    if old == new {
        return Ok(());
    }
    let [old_bytes, new_bytes] = [old, new].map(Option::unwrap_or_default);
    let [old_id, new_id] = [old, new].map(object_id);
    let Some((old_text, new_text)) = text(old_bytes).zip(text(new_bytes)) else {
        // git applies a binary patch only to the very content that it names.
        writeln!(out, "index {old_id}..{new_id}{same_mode}\nGIT binary patch")?;
        return literal(out, new_bytes).and_then(|()| literal(out, old_bytes));
    };
    writeln!(out, "index {old_id:.7}..{new_id:.7}{same_mode}")?;
    if old_text == new_text {
        return Ok(());
    }
    for (sign, side, name) in [("---", old, &a), ("+++", new, &b)] {
        let name = if side.is_some() { name } else { "/dev/null" };
        writeln!(out, "{sign} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
    }
    HUNKS.write(out, old_text, new_text).then_some(()).ok_or(std::fmt::Error)
}

/// Content in another encoding is sent as binary, so that a patch is always UTF-8.
fn text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn object_id(content: Option<&[u8]>) -> String {
    let Some(content) = content else { return "0".repeat(40) };
    let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", content.len()));
    hash.update(content);
    hash.digest().to_string()
}

/// Writes content deflated and in base 85. Each line starts with a letter that gives its length.
fn literal(out: &mut String, content: &[u8]) -> std::fmt::Result {
    writeln!(out, "literal {}", content.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(52) {
        out.push(char::from(BASE_85[9 + line.len()]));
        for group in line.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            let digit = |place| u32::from_be_bytes(word) / 85_u32.pow(place) % 85;
            out.extend((0..5).rev().map(|place| char::from(BASE_85[digit(place) as usize])));
        }
        out.push('\n');
    }
    writeln!(out)
}

/// A name as git writes it: in quotes and with octal escapes, unless it is plain.
fn quoted(prefix: &str, path: &Path) -> String {
    let plain = |letter: char| !letter.is_control() && !"\"\\".contains(letter);
    let with_slash =
        |byte: &u8| if char::from(*byte) == std::path::MAIN_SEPARATOR { b'/' } else { *byte };
    let name: Vec<_> = path.as_os_str().as_encoded_bytes().iter().map(with_slash).collect();
    if let Some(name) = str::from_utf8(&name).ok().filter(|name| name.chars().all(plain)) {
        return format!("{prefix}{name}");
    }
    let escaped = name.iter().map(|byte| match char::from(*byte) {
        letter if letter.is_ascii() && plain(letter) => letter.to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>())
}
