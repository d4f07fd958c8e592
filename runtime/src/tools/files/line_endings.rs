//! Gives the new content of a file the line endings of the old.

use std::collections::{HashMap, VecDeque};

/// Splits off a line's ending, which is empty for an unfinished last line.
fn split(line: &[u8]) -> (&[u8], &[u8]) {
    let text = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line);
    line.split_at(text.len())
}

fn lines(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split_inclusive(|byte| *byte == b'\n').map(split)
}

/// Returns `new` with the endings of `old`. Where those are mixed, a line that stays keeps its own,
/// and any other line gets the commoner one.
pub(super) fn like(old: &[u8], new: &[u8]) -> Vec<u8> {
    let count = |wanted: &[u8]| lines(old).filter(|(_, ending)| *ending == wanted).count();
    let (crlf, lf) = (count(b"\r\n"), count(b"\n"));
    if crlf + lf == 0 {
        return new.to_vec();
    }
    let usual: &[u8] = if crlf > lf { b"\r\n" } else { b"\n" };
    let mut own = HashMap::<_, VecDeque<_>>::new();
    if crlf > 0 && lf > 0 {
        for (text, ending) in lines(old).filter(|(_, ending)| !ending.is_empty()) {
            own.entry(text).or_default().push_back(ending);
        }
    }
    let mut ended = Vec::with_capacity(new.len());
    for (text, ending) in lines(new) {
        ended.extend_from_slice(text);
        if !ending.is_empty() {
            ended.extend_from_slice(
                own.get_mut(text).and_then(VecDeque::pop_front).unwrap_or(usual),
            );
        }
    }
    ended
}
