//! Which spellings of a path name the same place on a file system.
//!
//! A rule that refuses compares folded paths. A rule that allows compares exact ones, so it fails closed.

#[cfg(test)]
mod tests;
pub(crate) mod windows;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf, is_separator};

use icu_normalizer::DecomposingNormalizerBorrowed;

crate::named_enum! {
    /// How a file system compares names.
    pub enum Spelling {
        /// Names are the same only if their bytes are.
        Exact = "exact",
        /// Letter case, Unicode form and invisible code points make no difference.
        Caseless = "caseless",
        /// Names are caseless, and Windows reads some of them as another name, a stream or a device.
        Windows = "windows",
    }
}

impl Default for Spelling {
    fn default() -> Self {
        Self::HOST
    }
}

impl Spelling {
    /// The spelling of this system's usual file system.
    pub const HOST: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_os = "macos") {
        Self::Caseless
    } else {
        Self::Exact
    };

    /// The form that all spellings of `path` share. It is for comparing, and may name no file.
    ///
    /// It joins every pair of names that some file system does, so it must not decide what is allowed.
    pub fn fold(self, path: &Path) -> Cow<'_, Path> {
        let text = path.as_os_str();
        if self == Self::Exact {
            Cow::Borrowed(path)
        } else if text.is_ascii() {
            Cow::Owned(text.to_ascii_lowercase().into())
        } else {
            let text = text.to_string_lossy();
            let parts = text.split_inclusive(is_separator).map(fold_part);
            Cow::Owned(PathBuf::from(parts.collect::<String>()))
        }
    }

    /// Whether some spelling of `path` is, or lies in, one of `places`.
    pub fn is_under(self, path: &Path, places: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
        let path = self.fold(path);
        places.into_iter().any(|place| path.starts_with(self.fold(place.as_ref())))
    }

    /// Why a path, as it was typed, cannot be taken to name one file. Only `Windows` has such paths.
    ///
    /// A short name such as `PROGRA~1` is no fault, since resolving the path replaces it.
    pub fn fault(self, typed: &str) -> Option<&'static str> {
        (self == Self::Windows).then(|| windows::fault(typed)).flatten()
    }

    /// A path or glob with `/` for each of its separators.
    pub(crate) fn with_slashes(self, text: &str) -> Cow<'_, str> {
        if self == Self::Windows { text.replace('\\', "/").into() } else { text.into() }
    }
}

/// The folded form of a name that is not ASCII. The built-in rules ignore the case of ASCII letters by
/// themselves, and try this form too under every spelling.
pub(crate) fn folded_unless_ascii(name: &OsStr) -> Option<PathBuf> {
    (!name.is_ascii()).then(|| Spelling::Caseless.fold(name.as_ref()).into_owned())
}

/// `text` without invisible code points, in lower case and canonically decomposed.
pub(crate) fn fold_text(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let decomposer = DecomposingNormalizerBorrowed::new_nfd();
    let letters = decomposer.normalize_iter(text.chars().filter(|it| !is_ignorable(*it)));
    // Going through upper case joins `ſ` with `s` and `ß` with `ss`, as Unicode's case folding does.
    let upper = letters.flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    decomposer.normalize_iter(upper.flat_map(char::to_lowercase)).collect()
}

/// Folds one name with the separator after it. A name must not vanish, or turn into `.` or `..`.
fn fold_part(part: &str) -> String {
    let folded = fold_text(part);
    let is_lost = matches!(folded.trim_end_matches(is_separator), "" | "." | "..");
    if is_lost { part.to_owned() } else { folded }
}

/// Unicode's default ignorable code points. Linux's casefold skips them all, and HFS+ skips some.
fn is_ignorable(letter: char) -> bool {
    matches!(
        u32::from(letter),
        0xAD | 0x34F
            | 0x61C
            | 0x115F..=0x1160
            | 0x17B4..=0x17B5
            | 0x180B..=0x180F
            | 0x200B..=0x200F
            | 0x202A..=0x202E
            | 0x2060..=0x206F
            | 0x3164
            | 0xFE00..=0xFE0F
            | 0xFEFF
            | 0xFFA0
            | 0xFFF0..=0xFFF8
            | 0x1BCA0..=0x1BCA3
            | 0x1D173..=0x1D17A
            | 0xE0000..=0xE0FFF
    )
}
