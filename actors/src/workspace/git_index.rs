//! Reads and writes git's index, as `gitformat-index` describes its versions 2 to 4.

use std::io;

use sha2::{Digest, Sha256};

use crate::os::Stat;

const SIGNATURE: &[u8] = b"DIRC";
/// An entry starts with ten numbers from `stat`, each cut to 32 bits.
const STAT_BYTES: usize = 40;
const MODIFIED: std::ops::Range<usize> = 8..12;
const INODE: std::ops::Range<usize> = 20..24;
const MODE: std::ops::Range<usize> = 24..28;
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0x0fff;
const SKIP_WORKTREE: u16 = 0x4000;

/// Extensions that hold offsets into the file. Git does without them.
const OFFSET_EXTENSIONS: &[&[u8]] = &[b"EOIE", b"IEOT"];

/// How a repository names its objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    fn bytes(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }
}

/// The files that git tracks in one working tree.
pub(crate) struct Index {
    /// Sorted by name and stage.
    pub entries: Vec<IndexEntry>,
    format: ObjectFormat,
    extensions: Vec<u8>,
}

/// One tracked file.
#[derive(Clone)]
pub(crate) struct IndexEntry {
    /// Its path from the top of the working tree.
    pub name: Vec<u8>,
    /// What `stat` gave, and then the id of its object.
    head: Vec<u8>,
    flags: u16,
    extended_flags: u16,
}

impl IndexEntry {
    /// Has git take the file as unchanged without looking for it.
    pub(crate) fn skip_worktree(&mut self) {
        self.extended_flags |= SKIP_WORKTREE;
    }

    /// Whether git made this entry from the file as it is, judging by its inode and time of change.
    pub(crate) fn describes(&self, file: &Stat) -> bool {
        self.head[INODE] == (file.inode as u32).to_be_bytes()
            && self.head[MODIFIED] == (file.modified.div_euclid(1_000_000_000) as u32).to_be_bytes()
    }

    /// The mode in octal digits, and the object's id in hexadecimal ones.
    pub(crate) fn mode_and_object(&self) -> (String, String) {
        let mode = self.head[MODE].iter().fold(0, |mode, byte| mode << 8 | u32::from(*byte));
        (format!("{mode:06o}"), hex::encode(&self.head[STAT_BYTES..]))
    }

    /// Whether both would be committed alike.
    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        self.name == other.name
            && self.flags & STAGE == other.flags & STAGE
            && self.head[MODE] == other.head[MODE]
            && self.head[STAT_BYTES..] == other.head[STAT_BYTES..]
    }
}

impl Index {
    pub(crate) const MAX_BYTES: u64 = 1 << 30;

    /// Fails for a damaged index, and for a split one, whose entries are in another file.
    pub(crate) fn parse(bytes: &[u8], format: ObjectFormat) -> io::Result<Self> {
        Self::parse_some(bytes, format, |_| true)
    }

    /// Like [`parse`](Self::parse), but keeps only the entries whose names are `wanted`. The others take no memory.
    pub(crate) fn parse_some(
        bytes: &[u8],
        format: ObjectFormat,
        wanted: impl FnMut(&[u8]) -> bool,
    ) -> io::Result<Self> {
        let unreadable =
            || io::Error::other("git's index is damaged, split or of an unknown version");
        Self::try_parse(bytes, format, wanted).ok_or_else(unreadable)
    }

    fn try_parse(
        bytes: &[u8],
        format: ObjectFormat,
        mut wanted: impl FnMut(&[u8]) -> bool,
    ) -> Option<Self> {
        let mut rest =
            bytes.get(..bytes.len().checked_sub(format.bytes())?)?.strip_prefix(SIGNATURE)?;
        let version = u32::from_be_bytes(take(&mut rest)?);
        let count = u32::from_be_bytes(take(&mut rest)?);
        (2..=4).contains(&version).then_some(())?;

        let (mut entries, mut name) = (Vec::new(), Vec::<u8>::new());
        for _ in 0..count {
            let before = rest.len();
            let head = rest.split_off(..STAT_BYTES + format.bytes())?;
            let flags = u16::from_be_bytes(take(&mut rest)?);
            let extended_flags =
                if flags & EXTENDED == 0 { 0 } else { u16::from_be_bytes(take(&mut rest)?) };
            // Version 4 says how much of the previous name to drop.
            let dropped = if version == 4 { offset_number(&mut rest)? } else { name.len() };
            name.truncate(name.len().checked_sub(dropped)?);
            name.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
            (name.len() <= usize::from(NAME_LENGTH) + 1).then_some(())?;
            rest.split_off(..if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 })?;
            if wanted(&name) {
                let (name, head) = (name.clone(), head.to_vec());
                entries.push(IndexEntry { name, head, flags, extended_flags });
            }
        }

        let mut extensions = Vec::new();
        while !rest.is_empty() {
            let (signature, size): ([u8; 4], [u8; 4]) = (take(&mut rest)?, take(&mut rest)?);
            let content = rest.split_off(..usize::try_from(u32::from_be_bytes(size)).ok()?)?;
            (&signature != b"link").then_some(())?;
            if !OFFSET_EXTENSIONS.contains(&&signature[..]) {
                extensions.extend([&signature, &size, content].concat());
            }
        }
        Some(Self { entries, format, extensions })
    }

    /// The index in version 2, or in version 3 if an entry needs that.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let is_extended = self.entries.iter().any(|it| it.extended_flags != 0);
        let mut bytes = SIGNATURE.to_vec();
        bytes.extend((2 + u32::from(is_extended)).to_be_bytes());
        bytes.extend((self.entries.len() as u32).to_be_bytes());
        for IndexEntry { name, head, flags, extended_flags } in &self.entries {
            let start = bytes.len();
            let length = name.len().min(usize::from(NAME_LENGTH)) as u16;
            let extended = if *extended_flags == 0 { 0 } else { EXTENDED };
            bytes.extend(head);
            bytes.extend((flags & !(EXTENDED | NAME_LENGTH) | extended | length).to_be_bytes());
            if extended != 0 {
                bytes.extend(extended_flags.to_be_bytes());
            }
            bytes.extend(name);
            bytes.resize(bytes.len() + 8 - (bytes.len() - start) % 8, 0);
        }
        bytes.extend(&self.extensions);
        let checksum = match self.format {
            ObjectFormat::Sha1 => sha1_smol::Sha1::from(&bytes).digest().bytes().to_vec(),
            ObjectFormat::Sha256 => Sha256::digest(&bytes).to_vec(),
        };
        [bytes, checksum].concat()
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// A number in the encoding that git's packs use for offsets.
fn offset_number(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0_usize;
    loop {
        let [byte] = take(rest)?;
        number = number.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn git(folder: &std::path::Path, line: &str) -> String {
        let output = Command::new("sh").args(["-ec", line]).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn git_reads_what_was_written_from_each_version_and_object_format() {
        for (format, name) in [(ObjectFormat::Sha1, "sha1"), (ObjectFormat::Sha256, "sha256")] {
            for version in 2..=4 {
                let folder = tempfile::tempdir().unwrap();
                let (top, long) = (folder.path(), "d".repeat(200));
                git(
                    top,
                    &format!(
                        "git init -q --object-format={name}; mkdir {long}; touch a {long}/1 {long}/22 z333; git add .; \
                     git -c index.threads=2 update-index --index-version {version} --force-write-index"
                    ),
                );
                let (before, file) = (git(top, "git ls-files -s"), top.join(".git/index"));
                let mut index = Index::parse(&std::fs::read(&file).unwrap(), format).unwrap();
                let (mode, object) = index.entries[0].mode_and_object();
                assert!(before.starts_with(&format!("{mode} {object} 0\ta\n")), "{before}");
                index.entries[1].skip_worktree();
                std::fs::write(&file, index.to_bytes()).unwrap();
                assert_eq!(git(top, "git fsck --no-dangling 2>/dev/null; git ls-files -s"), before);
                assert_eq!(git(top, "git ls-files -t | cut -c1"), "H\nS\nH\nH\n");
            }
        }
    }

    #[test]
    fn a_cut_or_split_index_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let read = || std::fs::read(folder.path().join(".git/index")).unwrap();
        git(folder.path(), "git init -q; touch a b; git add .");
        let whole = read();
        assert!(
            (0..whole.len()).all(|end| Index::parse(&whole[..end], ObjectFormat::Sha1).is_err())
        );
        git(folder.path(), "git update-index --split-index");
        assert!(Index::parse(&read(), ObjectFormat::Sha1).is_err());
    }
}
