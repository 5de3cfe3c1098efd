//! Ed25519 signatures in the format of the WebAssembly tool conventions, as `wasmsign2` writes them.
//!
//! The signature is a section of the component, so it travels with it however it is distributed.

use crate::Refusal;

/// A key whose signatures are trusted.
#[derive(Clone, Debug)]
pub struct PublicKey(wasmsign2::PublicKey);

/// A key that signs.
pub struct SecretKey(wasmsign2::SecretKey);

impl PublicKey {
    /// Reads PEM, DER or `wasmsign2`'s own format.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        wasmsign2::PublicKey::from_any(&tidy(bytes))
            .map(Self)
            .map_err(|_| "it is not an Ed25519 public key; give the `.pub` file of `evenkeel policy keygen`")
    }

    /// In PEM.
    pub fn to_pem(&self) -> String {
        self.0.to_pem()
    }
}

impl SecretKey {
    /// A new pair.
    pub fn generate() -> (Self, PublicKey) {
        let pair = wasmsign2::KeyPair::generate();
        (Self(pair.sk), PublicKey(pair.pk))
    }

    /// Reads PEM, DER or `wasmsign2`'s own format.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        wasmsign2::SecretKey::from_any(&tidy(bytes)).map(Self).map_err(
            |_| "it is not an unencrypted Ed25519 secret key; make one with `evenkeel policy keygen`",
        )
    }

    /// In PEM.
    pub fn to_pem(&self) -> String {
        self.0.to_pem()
    }

    /// Returns the component with this key's signature, in place of any other.
    pub fn sign(&self, mut component: &[u8]) -> Result<Vec<u8>, Refusal> {
        let mut signed = Vec::new();
        let module =
            wasmsign2::Module::deserialize(&mut component).and_then(|module| self.0.sign(module, None));
        module
            .and_then(|module| module.serialize(&mut signed))
            .map_err(|error| Refusal::Invalid(error.to_string()))?;
        Ok(signed)
    }
}

/// PEM as an editor may have saved it.
fn tidy(bytes: &[u8]) -> Vec<u8> {
    let pem = str::from_utf8(bytes).ok().filter(|text| text.contains("-----BEGIN"));
    pem.map_or(bytes.into(), |pem| pem.trim_start_matches('\u{feff}').replace('\r', "").trim().into())
}

pub(crate) fn verify(component: &[u8], keys: &[PublicKey]) -> Result<(), Refusal> {
    // The library allocates what the first section claims to need, so that must be a small custom one.
    let starts_small = matches!(component.get(8..11), Some([0, ..0x80, _] | [0, _, ..0x80]));
    let is_signed_by = |key: &PublicKey| starts_small && key.0.verify(&mut &*component, None).is_ok();
    if keys.is_empty() || keys.iter().any(is_signed_by) { Ok(()) } else { Err(Refusal::NotSigned) }
}
