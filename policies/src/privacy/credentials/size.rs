//! The limits on how much credential content the door learns.

pub(super) const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// A larger binary file only has the name of a key, as a Keynote presentation does.
pub const LARGEST_BINARY_KEY: u64 = 256 << 10;
/// As in git, a NUL in the first so many bytes makes a file binary.
const SNIFFED_BYTES: usize = 8000;

/// Why the door cannot learn a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    #[error("it is larger than 4 MiB")]
    File,
    #[error("such files are larger than 64 MiB together")]
    Total,
}

impl TooLarge {
    /// Whether a file of `size` bytes can be learned after `earlier` bytes of others.
    pub fn check(size: u64, earlier: u64) -> Result<(), Self> {
        if size > MAX_FILE_BYTES {
            Err(Self::File)
        } else if earlier + size > MAX_TOTAL_BYTES {
            Err(Self::Total)
        } else {
            Ok(())
        }
    }
}

/// Whether a file of `size` bytes that begins with `start` is binary, and too large to be a key.
pub fn is_beyond_keys(start: &[u8], size: u64) -> bool {
    let is_utf16 = start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff");
    size > LARGEST_BINARY_KEY && !is_utf16 && start.iter().take(SNIFFED_BYTES).any(|it| *it == 0)
}
