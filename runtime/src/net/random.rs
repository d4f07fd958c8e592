//! Random ids and tokens.

use flyball_actors::store::StoreError;

pub(crate) fn random_hex(bytes: usize) -> Result<String, StoreError> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| StoreError::Io(error.to_string()))?;
    Ok(hex::encode(random))
}
