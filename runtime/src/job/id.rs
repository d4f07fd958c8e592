//! Checks job ids.

use flyball_policies::document::Fault;

const MAX_ID_BYTES: usize = 128;

pub(crate) fn check_id(id: &str) -> Result<(), Fault> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:@".contains(c);
    let starts_well = id.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && id.len() <= MAX_ID_BYTES && id.chars().all(is_plain) {
        return Ok(());
    }
    let rule = "must start with a letter or digit, and be at most 128 of those and `-_.:@`";
    Err(Fault::new("id", rule))
}
