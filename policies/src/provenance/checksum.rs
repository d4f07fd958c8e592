//! A SHA-256 as people paste it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A SHA-256. It is read from 64 hexadecimal digits in either case, after an optional `sha256:`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Checksum([u8; 32]);

impl From<[u8; 32]> for Checksum {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl FromStr for Checksum {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, mut bytes) = (text.trim().to_ascii_lowercase(), [0; 32]);
        hex::decode_to_slice(text.strip_prefix("sha256:").unwrap_or(&text), &mut bytes)
            .map_err(|_| "a SHA-256 is 64 hexadecimal digits, as `sha256sum` prints them")?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Checksum {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Checksum> for String {
    fn from(checksum: Checksum) -> Self {
        hex::encode(checksum.0)
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_read_as_people_paste_it_but_never_in_part() {
        let pasted = format!(" SHA256:{}\n", "aB".repeat(32));
        assert_eq!(pasted.parse(), Ok(Checksum([0xab; 32])));
        for bad in ["", "abab", &"g".repeat(64), &"a".repeat(66)] {
            assert!(bad.parse::<Checksum>().is_err(), "{bad}");
        }
    }
}
