//! Contents and listings, kept once each under the hash of their bytes.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::record::hash::Hash;

/// How many bytes are buffered before they go to the object store.
const BATCH_BYTES: usize = 8 << 20;

/// Where objects are kept.
pub trait ObjectStore: Send {
    /// Stores the objects that it does not have yet. Once this returns `Ok`, they outlast a crash.
    ///
    /// `roots` are the captures and sets of changes that these objects complete.
    fn keep(&self, objects: BTreeMap<Hash, Vec<u8>>, roots: &[Hash]) -> io::Result<()>;

    fn get(&self, hash: Hash) -> io::Result<Option<Vec<u8>>>;
}

/// An object store with a write buffer. Nothing is durable until [`flush`](Self::flush).
pub struct Objects {
    store: Box<dyn ObjectStore>,
    waiting: BTreeMap<Hash, Vec<u8>>,
    waiting_bytes: usize,
    roots: Vec<Hash>,
}

impl Objects {
    pub fn new(store: impl ObjectStore + 'static) -> Self {
        Self {
            store: Box::new(store),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            roots: Vec::new(),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.waiting_bytes = 0;
        let (waiting, roots) = (std::mem::take(&mut self.waiting), std::mem::take(&mut self.roots));
        self.store.keep(waiting, &roots)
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
        let sound = self.store.get(hash)?.filter(|bytes| Hash::of(bytes) == hash);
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
