//! What a release has offered or stored keeps working. `docs/contributing.md` says how to add to the records.

pub(crate) mod shapes;
mod store;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Whether new lines are to be added to the snapshots. Recording never changes an existing line.
fn is_recording() -> bool {
    std::env::var_os("FLYBALL_RECORD").is_some()
}
