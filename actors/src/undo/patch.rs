//! Changes as a patch in git's format.

use std::fmt::Write;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::objects::Objects;
use super::state::{Change, State};

const CONTEXT_LINES: usize = 3;

/// After this long on one file, the rest of its diff is right but longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

const LINK: u32 = 0o120_000;
const BASE_85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A file or link as git sees it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

/// The patch for one change. It is empty where git's format has no words: for a folder, for a
/// mode apart from the owner's right to execute, and for what was not captured.
pub fn patch(objects: &Objects, change: &Change) -> io::Result<String> {
    let mut out = String::new();
    if change.omission().is_some() {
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

fn blob(objects: &Objects, state: &State) -> io::Result<Option<Blob>> {
    Ok(match state {
        State::File { mode, content, .. } => {
            let mode = if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 };
            Some(Blob { mode, bytes: objects.get(*content)? })
        }
        State::Link { target } => {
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
    hunks(out, old_text, new_text)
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

fn hunks(out: &mut String, old: &str, new: &str) -> std::fmt::Result {
    // To git a lone CR ends no line, as it does to `similar`.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let steps =
        capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + PATIENCE));
    // `similar` can give a wrong place on the side that a step leaves alone, so places are counted here.
    let (mut old_end, mut new_end) = (0, 0);
    let mut body = String::new();
    for group in group_diff_ops(steps, CONTEXT_LINES) {
        let skipped = match group.first() {
            Some(first) if first.tag() == DiffTag::Equal => first.old_range().start - old_end,
            _ => 0,
        };
        let (old_start, new_start) = (old_end + skipped, new_end + skipped);
        (old_end, new_end) = (old_start, new_start);
        for step in group {
            let gone = &old[old_end..][..step.old_range().len()];
            let come = &new[new_end..][..step.new_range().len()];
            (old_end, new_end) = (old_end + gone.len(), new_end + come.len());
            let same = step.tag() == DiffTag::Equal;
            for (sign, lines) in
                if same { [(' ', gone), (' ', &[])] } else { [('-', gone), ('+', come)] }
            {
                for line in lines {
                    let end =
                        if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
                    write!(body, "{sign}{line}{end}")?;
                }
            }
        }
        write!(out, "@@ -{} +{} @@\n{body}", lines(old_start..old_end), lines(new_start..new_end))?;
        body.clear();
    }
    Ok(())
}

fn lines(range: Range<usize>) -> String {
    match range.len() {
        0 => format!("{},0", range.start),
        1 => range.end.to_string(),
        count => format!("{},{count}", range.start + 1),
    }
}

/// Content deflated, then in base 85, each line led by a letter for the bytes that it holds.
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
    if let Some(name) = path.to_str().filter(|name| name.chars().all(plain)) {
        return format!("{prefix}{name}");
    }
    let escaped = path.as_os_str().as_encoded_bytes().iter().map(|byte| match char::from(*byte) {
        letter if letter.is_ascii() && plain(letter) => letter.to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>())
}
