//! Where a policy comes from: a file, a built-in, a registry or a followed file.

pub(crate) mod follow;
pub(crate) mod oci;
pub(crate) mod source;
