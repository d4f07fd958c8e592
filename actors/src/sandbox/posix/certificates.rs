//! Picks out the files of public certificates among those that the user's settings name.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 8 << 20;
const MAX_FOLDER_ENTRIES: usize = 1000;

/// How a Java store begins: the magic number of JKS, or the long sequence of PKCS #12.
const JAVA_STORES: &[&[u8]] = &[b"\xfe\xed\xfe\xed", b"\x30\x82", b"\x30\x83"];

/// The object identifiers of PKCS #12's two kinds of key bag are this, and then 1 or 2.
const BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01";

/// The object identifier with which JKS protects a private key.
const JKS_KEY: &[u8] = b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01";

/// The object identifier of PKCS #7 data, which a PKCS #12 store has and a bare key in DER has not.
const PKCS7_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";

/// The file itself or the entries of the folder, as far as they hold certificates and no key.
pub(super) fn public_files(path: &Path) -> Vec<PathBuf> {
    let files = match fs::read_dir(path) {
        Ok(entries) => entries.flatten().take(MAX_FOLDER_ENTRIES).map(|it| it.path()).collect(),
        Err(_) => vec![path.to_owned()],
    };
    files.into_iter().filter(|file| is_public(file)).collect()
}

/// Whether a file holds certificates and no private key.
pub(super) fn is_public(file: &Path) -> bool {
    let mut bytes = Vec::new();
    let read = |bytes| File::open(file)?.take(MAX_BYTES).read_to_end(bytes);
    if !file.is_file() || !read(&mut bytes).is_ok_and(|length| (length as u64) < MAX_BYTES) {
        return false;
    }
    let has = |part: &[u8]| memchr::memmem::find(&bytes, part).is_some();
    match JAVA_STORES.iter().position(|start| bytes.starts_with(start)) {
        Some(0) => !has(JKS_KEY),
        Some(_) => has(PKCS7_DATA) && ![1, 2].iter().any(|kind| has(&[BAG, &[*kind]].concat())),
        None => has(b"CERTIFICATE-----") && !has(b"PRIVATE KEY"),
    }
}
