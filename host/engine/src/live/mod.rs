//! What a call touches: which version answers for which subject, and what is noted about the answer.
//!
//! A *subject* is one of the things that a hook decides about, such as a fleet or a stream.

mod admission_router;
mod bound_hook;
mod configured_policy;
mod health;
mod live_hook;
mod live_version;
mod lossy_channel;
mod refusals;
mod route;
mod shadow;
mod vitals;

pub(crate) use admission_router::AdmissionRouter;
pub(crate) use bound_hook::BoundHook;
pub(crate) use configured_policy::ConfiguredPolicy;
pub(crate) use live_hook::LiveHook;
pub(crate) use live_version::LiveVersion;
pub(crate) use lossy_channel::{LossyReceiver, LossySender, lossy_channel};
pub(crate) use route::{LiveBinding, LiveCandidate, LiveDecision, RouteKey, Routes};
pub(crate) use shadow::ShadowJob;
pub(crate) use vitals::{Figure, VitalsSample};
