//! Running a policy away from live calls.

pub(crate) mod inspect;
pub mod recording;
pub(crate) mod sandboxed;
pub mod trial;
