//! The bearer token.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;

use crate::error::Error;
use crate::net::random::random_hex;

const MIN_CHARS: usize = 16;

pub(super) type Fingerprint = [u8; 32];

/// Hashes are compared, so that not even the token's length shows in the time that this takes.
pub(super) fn fingerprint(token: &[u8]) -> Fingerprint {
    Sha256::digest(token).into()
}

pub(in crate::service) struct Token {
    fingerprint: Fingerprint,
    file: Option<PathBuf>,
}

impl Token {
    pub(in crate::service) fn new(given: Option<&str>, state: &Path) -> Result<Self, Error> {
        let file = given.is_none().then(|| state.join("token"));
        let token = match &file {
            Some(file) => saved(file, state)
                .map_err(|error| Error::Unfit(format!("cannot use {}: {error}", file.display())))?,
            None => given.unwrap_or_default().to_owned(),
        };
        let token = token.trim();
        if token.len() < MIN_CHARS || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let place = file.map(|file| format!(" in {}", file.display())).unwrap_or_default();
            let rule = "must be at least 16 printable ASCII characters, with no space";
            return Err(Error::Unfit(format!("the token{place} {rule}")));
        }
        Ok(Self { fingerprint: fingerprint(token.as_bytes()), file })
    }

    pub(in crate::service) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub(super) fn is(&self, offered: &Fingerprint) -> bool {
        self.fingerprint.ct_eq(offered).into()
    }
}

fn saved(file: &Path, folder: &Path) -> io::Result<String> {
    match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found,
    }
    let token = random_hex(32).map_err(io::Error::other)?;
    // A temporary file is its owner's alone from the start.
    let mut new = NamedTempFile::new_in(folder)?;
    writeln!(new, "{token}")?;
    new.as_file().sync_all()?;
    new.persist(file)?;
    flyball_actors::os::sync_folder(folder)?;
    Ok(token)
}
