//! A picture in a message or a result.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flyball_policies::document::Fault;
use flyball_policies::named_enum;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::os::Resolve;

named_enum! {
    /// The formats that the providers take.
    pub enum Format {
        Png = "image/png",
        Jpeg = "image/jpeg",
        Gif = "image/gif",
        Webp = "image/webp",
    }
}

/// A PNG, JPEG, GIF or WebP picture of at most 2 MiB. Cheap to clone.
///
/// A picture cannot be scanned for private values, so its bytes are stored as raw data. Events and
/// the audit trail have only its SHA-256.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    format: Format,
    digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<PathBuf>,
    #[serde(rename = "image_base64", default)]
    base64: Arc<str>,
}

impl Image {
    /// The largest size of a picture, in bytes.
    pub const MAX_BYTES: usize = 2 << 20;
    /// The field that an entry shows empty.
    pub(crate) const RAW_FIELD: &str = "image_base64";

    /// Creates a picture from the bytes of an image file.
    pub fn new(bytes: &[u8]) -> Result<Self, Fault> {
        let fault = |why| Fault::new("image", why);
        let format = format_of(bytes).ok_or_else(|| fault("is not PNG, JPEG, GIF or WebP"))?;
        if bytes.len() > Self::MAX_BYTES {
            return Err(fault("is larger than 2 MiB; scale it down"));
        }
        let digest = hex::encode(Sha256::digest(bytes));
        Ok(Self { format, digest, file: None, base64: BASE64.encode(bytes).into() })
    }

    /// Reads a picture from a file. The picture has that file's privacy class.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Fault> {
        let path = path.as_ref();
        let unreadable = |error| Fault::new("image", format!("{}: {error}", path.display()));
        let file = path.resolved().map_err(unreadable)?;
        if file.to_str().is_none() {
            return Err(Fault::new(
                "image",
                format!("the name of {} is not UTF-8", path.display()),
            ));
        }
        let bytes = std::fs::File::open(&file).and_then(Self::read).map_err(unreadable)?;
        Ok(Self { file: Some(file), ..Self::new(&bytes)? })
    }

    /// As much of `file` as [`new`](Self::new) needs to take or refuse it.
    #[doc(hidden)]
    pub fn read(file: impl std::io::Read) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut file.take(Self::MAX_BYTES as u64 + 1), &mut bytes)?;
        Ok(bytes)
    }

    /// Whether a file that starts with `bytes` is a picture, of whatever size.
    #[doc(hidden)]
    pub fn starts(bytes: &[u8]) -> bool {
        format_of(bytes).is_some()
    }

    /// The picture's media type, such as `image/png`.
    pub fn media_type(&self) -> &'static str {
        self.format.as_str()
    }

    /// The picture's bytes in base 64. This is empty in a message that was read from a job's
    /// record.
    pub fn base64(&self) -> &str {
        &self.base64
    }

    /// The picture's size in bytes.
    pub fn size(&self) -> usize {
        self.base64.trim_end_matches('=').len() * 3 / 4
    }

    /// The SHA-256 of the picture's bytes, in hex.
    pub fn sha256(&self) -> &str {
        &self.digest
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Image").field(&self.media_type()).field(&self.digest).finish()
    }
}

fn format_of(bytes: &[u8]) -> Option<Format> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1A, b'\n', ..] => Some(Format::Png),
        [0xFF, 0xD8, 0xFF, ..] => Some(Format::Jpeg),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(Format::Gif),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Format::Webp),
        _ => None,
    }
}
