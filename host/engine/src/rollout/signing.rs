//! Ed25519 signatures in the format of the WebAssembly tool conventions, as `wasmsign2` writes them.
//!
//! The signature is a section of the component, so it travels with it however it is distributed.

use std::sync::LazyLock;

use wasmparser::BinaryReader;

use crate::{Refusal, remedy};

static BAD_PUBLIC_KEY: LazyLock<String> =
    LazyLock::new(|| format!("it is not an Ed25519 public key; {}", remedy::BAD_PUBLIC_KEY));
static BAD_SECRET_KEY: LazyLock<String> =
    LazyLock::new(|| format!("it is not an unencrypted Ed25519 secret key; {}", remedy::BAD_SECRET_KEY));

/// A key whose signatures are trusted.
#[derive(Clone, Debug)]
pub struct PublicKey(wasmsign2::PublicKey);

/// A key that signs.
pub struct SecretKey(wasmsign2::SecretKey);

impl PublicKey {
    /// Reads PEM, DER or `wasmsign2`'s own format.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        wasmsign2::PublicKey::from_any(&tidy(bytes)).map(Self).map_err(|_| BAD_PUBLIC_KEY.as_str())
    }

    /// Writes the key in PEM.
    pub fn to_pem(&self) -> String {
        self.0.to_pem()
    }
}

impl SecretKey {
    /// Generates a new pair of keys.
    pub fn generate() -> (Self, PublicKey) {
        let pair = wasmsign2::KeyPair::generate();
        (Self(pair.sk), PublicKey(pair.pk))
    }

    /// Reads PEM, DER or `wasmsign2`'s own format.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        wasmsign2::SecretKey::from_any(&tidy(bytes)).map(Self).map_err(|_| BAD_SECRET_KEY.as_str())
    }

    /// Writes the key in PEM.
    pub fn to_pem(&self) -> String {
        self.0.to_pem()
    }

    /// Returns the component with this key's signature, in place of any other.
    pub fn sign(&self, mut component: &[u8]) -> Result<Vec<u8>, Refusal> {
        let invalid = |error: wasmsign2::WSError| Refusal::Invalid(error.to_string());
        let module = wasmsign2::Module::deserialize(&mut component).map_err(invalid)?;
        let module = self.0.sign(module, None).map_err(invalid)?;

        let mut signed = Vec::new();
        module.serialize(&mut signed).map_err(invalid)?;
        Ok(signed)
    }
}

/// Undoes what an editor may have done to a PEM file. A key in a binary format is left as it is.
fn tidy(bytes: &[u8]) -> Vec<u8> {
    match str::from_utf8(bytes) {
        Ok(pem) if pem.contains("-----BEGIN") => {
            pem.trim_start_matches('\u{feff}').replace('\r', "").trim().into()
        }
        _ => bytes.into(),
    }
}

pub(crate) fn verify(component: &[u8], keys: &[PublicKey]) -> Result<(), Refusal> {
    let is_signed_by =
        |key: &PublicKey| lengths_fit(component).is_some() && key.0.verify(&mut &*component, None).is_ok();
    if keys.is_empty() || keys.iter().any(is_signed_by) { Ok(()) } else { Err(Refusal::NotSigned) }
}

/// Walks the signature section. The library allocates what each length in it claims, before it reads.
fn lengths_fit(component: &[u8]) -> Option<()> {
    const HASH_BYTES: usize = 32;
    const HEADER_BYTES: usize = 8;
    const CUSTOM_SECTION_ID: u8 = 0;

    let first_section = component.get(HEADER_BYTES..)?.strip_prefix(&[CUSTOM_SECTION_ID])?;
    let mut section = BinaryReader::new(first_section, 0).read_reader().ok()?;
    let _name = section.read_reader().ok()?;
    // The format, the content type and the hash function take a byte each.
    section.read_bytes(3).ok()?;

    for _ in 0..section.read_var_u32().ok()? {
        let mut set = section.read_reader().ok()?;
        let hashes = set.read_var_u32().ok()?;
        set.read_bytes(HASH_BYTES.checked_mul(hashes as usize)?).ok()?;
        for _ in 0..set.read_var_u32().ok()? {
            let mut signature = set.read_reader().ok()?;
            let _key_id = signature.read_reader().ok()?;
            let _algorithm = signature.read_u8().ok()?;
            let _signature = signature.read_reader().ok()?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_past_the_section_is_caught_before_it_is_allocated() {
        let component = |set: &[u8]| {
            [b"\0asm\x0d\0\x01\0\0", &[14 + set.len() as u8][..], b"\x09signature\x01\x01\x01\x01", set]
                .concat()
        };
        assert!(lengths_fit(&component(&[2, 0, 0])).is_some());
        assert!(lengths_fit(&component(&[0xff, 0xff, 0xff, 0xff, 0x0f])).is_none());
        assert!(lengths_fit(&component(&[8, 0, 1, 5, 0xff, 0xff, 0xff, 0xff, 0x0f])).is_none());
    }
}
