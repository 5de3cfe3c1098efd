//! What differs between hooks.

pub(crate) mod exchange;
