//! Wraps text that is stored in Temporal, and encrypts it if it holds a private value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flyball::StoreError;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const SALT_BYTES: usize = 32;

/// The error for a private value that cannot be stored because no key is set.
pub(crate) const NEEDS_KEY: &str = "the job holds a secret, a personal value or an image, which \
    Temporal keeps only encrypted; give every worker and command the same FLYBALL_HISTORY_KEY";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) sealed: bool,
    pub(crate) text: String,
}

/// The operator's key, if there is one.
pub(crate) struct Key(Option<[u8; 32]>);

impl Key {
    pub(crate) fn parse(hex: Option<&str>) -> Result<Self, &'static str> {
        let mut key = [0; 32];
        let decoded = hex.map(|hex| hex::decode_to_slice(hex, &mut key)).transpose();
        let rule = "the history key must be 64 hex digits, as `openssl rand -hex 32` prints them";
        Ok(Self(decoded.map_err(|_| rule)?.map(|()| key)))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn wrap(&self, text: String, is_private: bool) -> Result<Envelope, StoreError> {
        if !is_private {
            return Ok(Envelope { sealed: false, text });
        }
        let (salt, mut body) = (random::<SALT_BYTES>()?, text.into_bytes());
        let (key, nonce) = self.derive(&salt)?;
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut body).map_err(|_| unusable())?;
        Ok(Envelope { sealed: true, text: BASE64.encode([&salt[..], &body].concat()) })
    }

    pub(crate) fn open(&self, Envelope { sealed, text }: Envelope) -> Result<String, StoreError> {
        if !sealed {
            return Ok(text);
        }
        let mut bytes = BASE64.decode(text).map_err(|_| unusable())?;
        let (salt, body) = bytes.split_at_mut_checked(SALT_BYTES).ok_or_else(unusable)?;
        let (key, nonce) = self.derive(salt)?;
        let plain = key.open_in_place(nonce, Aad::empty(), body).map_err(|_| unusable())?;
        String::from_utf8(plain.to_vec()).map_err(|_| unusable())
    }

    pub(crate) fn pack(
        &self,
        value: &impl Serialize,
        is_private: bool,
    ) -> Result<Envelope, StoreError> {
        self.wrap(serde_json::to_string(value)?, is_private)
    }

    pub(crate) fn unpack<T: DeserializeOwned>(&self, from: Envelope) -> Result<T, StoreError> {
        Ok(serde_json::from_str(&self.open(from)?)?)
    }

    /// Derives a separate key for each text, since a cluster encrypts more texts than random nonces are safe for
    /// under one key.
    fn derive(&self, salt: &[u8]) -> Result<(LessSafeKey, Nonce), StoreError> {
        let key = self.0.as_ref().ok_or_else(|| StoreError::Down(NEEDS_KEY.into()))?;
        let secret = Salt::new(HKDF_SHA256, salt).extract(key);
        let derived = secret.expand(&[b"flyball history"], &CHACHA20_POLY1305);
        let key = LessSafeKey::new(UnboundKey::from(derived.map_err(|_| unusable())?));
        Ok((key, Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }
}

fn unusable() -> StoreError {
    StoreError::Down("the job was encrypted with another FLYBALL_HISTORY_KEY, or is damaged".into())
}

fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| StoreError::Io("the system gave no random bytes".into()))
}

/// Makes a random, unique id.
pub(crate) fn token() -> Result<String, StoreError> {
    random::<16>().map(hex::encode)
}
