//! The parts of workspace access that are specific to Linux.

use nix::fcntl::OFlag;

/// Opens a folder only to reach its entries, which needs no permission to list it.
pub(super) const TRAVERSE_ONLY: OFlag = OFlag::O_PATH;
