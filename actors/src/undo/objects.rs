//! Contents and listings, kept once each under the hash of their bytes.

use std::collections::BTreeMap;

use std::{fmt, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

/// How much waits in memory before it goes to the vault.
const BATCH_BYTES: usize = 8 << 20;

/// The SHA-256 of an object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash([u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::str::FromStr for Hash {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
        } else {
            Deserialize::deserialize(from).map(Self)
        }
    }
}

/// Where objects are kept.
pub trait Vault: Send {
    /// Keeps those that it does not have yet. Once this returns `Ok`, they outlast a crash.
    ///
    /// `roots` are the captures and sets of changes that are complete with them.
    fn keep(&self, objects: BTreeMap<Hash, Vec<u8>>, roots: &[Hash]) -> io::Result<()>;

    fn get(&self, hash: Hash) -> io::Result<Option<Vec<u8>>>;
}

/// A vault, with what is on its way there. Nothing is safe until [`flush`](Self::flush).
pub struct Objects {
    vault: Box<dyn Vault>,
    waiting: BTreeMap<Hash, Vec<u8>>,
    waiting_bytes: usize,
    roots: Vec<Hash>,
}

impl Objects {
    pub fn new(vault: impl Vault + 'static) -> Self {
        Self {
            vault: Box::new(vault),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            roots: Vec::new(),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.waiting_bytes = 0;
        let (waiting, roots) = (std::mem::take(&mut self.waiting), std::mem::take(&mut self.roots));
        self.vault.keep(waiting, &roots)
    }

    /// Keeps `bytes`, unless they are among the objects that are `known` to be kept.
    pub(super) fn put(&mut self, bytes: Vec<u8>, known: &[Hash]) -> io::Result<Hash> {
        let hash = Hash::of(&bytes);
        if !known.contains(&hash) {
            self.waiting_bytes += bytes.len() + size_of::<Hash>();
            self.waiting.insert(hash, bytes);
            if self.waiting_bytes > BATCH_BYTES {
                self.flush()?;
            }
        }
        Ok(hash)
    }

    pub(super) fn get(&self, hash: Hash) -> io::Result<Vec<u8>> {
        if let Some(bytes) = self.waiting.get(&hash) {
            return Ok(bytes.clone());
        }
        let sound = self.vault.get(hash)?.filter(|bytes| Hash::of(bytes) == hash);
        sound.ok_or_else(|| {
            let message =
                format!("the captured content {hash} is missing from the store, or damaged");
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }

    pub(super) fn save(&mut self, value: &impl Serialize, known: &[Hash]) -> io::Result<Hash> {
        self.put(postcard::to_stdvec(value).map_err(io::Error::other)?, known)
    }

    pub(super) fn save_root(&mut self, root: &impl Serialize, known: &[Hash]) -> io::Result<Hash> {
        let hash = self.save(root, known)?;
        self.roots.extend((!known.contains(&hash)).then_some(hash));
        Ok(hash)
    }

    pub(super) fn load<T: DeserializeOwned>(&self, hash: Hash) -> io::Result<T> {
        postcard::from_bytes(&self.get(hash)?).map_err(io::Error::other)
    }
}
