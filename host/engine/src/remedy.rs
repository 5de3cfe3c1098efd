//! The advice in those errors for which a command line has a flag or a command of its own.
//!
//! An error can reach a command line as mere text, through the admin API. So the command line finds these
//! phrases in it, and puts its own words in their place.

/// A promotion found no candidate.
pub const NO_CANDIDATE: &str = "upload one as a shadow or a canary";
/// An upload has guards and no stage.
pub const GUARDS_WITHOUT_STAGE: &str = "guards watch a candidate; upload it as a canary";
/// A shadow has a guard on something other than its faults.
pub const GUARDS_ON_SHADOW: &str = "a shadow changes no figure but its faults; upload it as a canary";
/// A scope has no binding.
pub const NOT_BOUND: &str = "give the patterns as the status shows them";
/// A component has no trusted signature.
pub const NOT_SIGNED: &str = "sign it with a trusted key";
/// A public key does not parse.
pub const BAD_PUBLIC_KEY: &str = "give the public half of a key pair";
/// A secret key does not parse.
pub const BAD_SECRET_KEY: &str = "generate a new key pair";
/// A file is not a recording.
pub const NOT_A_RECORDING: &str = "give the file that the recorder wrote";
