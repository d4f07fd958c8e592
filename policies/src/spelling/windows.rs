//! The paths that Windows reads as something other than what they spell.
//!
//! These functions read text and not a `Path`, so that they give the same answers on every system.

const SEPARATORS: [char; 2] = ['/', '\\'];
const DEVICES: &[&str] = &["con", "prn", "aux", "nul", "conin$", "conout$"];

/// Why `path` cannot be taken to name one file.
pub(crate) fn fault(path: &str) -> Option<&'static str> {
    let names = after_drive(path).unwrap_or(path);
    start_fault(path).or_else(|| names.split(SEPARATORS).find_map(name_fault))
}

/// Why the place where `path` starts is unclear.
pub(crate) fn start_fault(path: &str) -> Option<&'static str> {
    if after_drive(path).is_some_and(|rest| !rest.starts_with(SEPARATORS)) {
        return Some(r"its drive letter has no `\` after it; write the whole path, as in `C:\a`");
    }
    let mut parts = path.strip_prefix(SEPARATORS)?.strip_prefix(SEPARATORS)?.split(SEPARATORS);
    match (parts.next()?, parts.next().unwrap_or_default()) {
        ("?" | ".", _) => Some(r"it starts with `\\?\` or `\\.\`; write it without that prefix"),
        ("" | "..", _) | (_, "" | "." | "..") => {
            Some("it starts with two slashes, and does not name both a server and a share")
        }
        _ => None,
    }
}

/// Whether `path` starts at the top of a drive, as `C:\a` does.
pub(crate) fn has_drive_root(path: &str) -> bool {
    after_drive(path).is_some_and(|rest| rest.starts_with(SEPARATORS))
}

/// Whether a part of `path` has the form of the short names that Windows makes, such as `SECRET~1.YAM`.
pub(crate) fn has_short_name(path: &str) -> bool {
    path.split(SEPARATORS).any(|name| {
        let (stem, ending) = name.split_once('.').unwrap_or((name, ""));
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        stem.rsplit_once('~').is_some_and(|(_, number)| is_number(number))
            && stem.chars().count() <= 8
            && ending.chars().count() <= 3
            && !ending.contains('.')
            && !name.contains(' ')
    })
}

fn after_drive(path: &str) -> Option<&str> {
    path.strip_prefix(|it: char| it.is_ascii_alphabetic())?.strip_prefix(':')
}

fn name_fault(name: &str) -> Option<&'static str> {
    Some(if matches!(name, "." | "..") {
        return None;
    } else if name.contains(':') {
        "a name in it has a `:`, which Windows reads as a stream of a file; use the file's own name"
    } else if name.contains(|it| it < ' ' || "<>\"|?*".contains(it)) {
        "a name in it has a control character or one of `<>\"|?*`, which Windows does not allow"
    } else if name.ends_with(['.', ' ']) {
        "a name in it ends in a dot or a space, which Windows drops; write the name without that"
    } else if is_device(name) {
        "a name in it is that of a Windows device, such as `NUL` or `COM1`, whatever its ending; use another name"
    } else {
        return None;
    })
}

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end_matches(' ');
    let is_port = stem
        .strip_suffix(|it: char| it.is_ascii_digit() || "¹²³".contains(it))
        .is_some_and(|kind| kind.eq_ignore_ascii_case("com") || kind.eq_ignore_ascii_case("lpt"));
    is_port || DEVICES.iter().any(|it| stem.eq_ignore_ascii_case(it))
}
