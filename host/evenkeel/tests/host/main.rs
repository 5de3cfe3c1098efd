//! The whole host: as a library, over gRPC, as a binary, and with real Temporal workers.

mod admin;
mod alerts;
mod authoring;
mod cli;
mod compatibility;
mod credentials;
mod dashboard;
mod distribution;
mod drains;
mod durability;
mod fleet_figures;
mod following;
mod frontend;
mod gateway;
mod group;
mod guards;
mod policy_changes;
#[cfg(target_os = "linux")]
mod process_limits;
mod readiness;
mod real_relay;
mod real_replication;
mod real_sdk;
mod registry_protocol;
mod relay;
mod replication;
mod replication_pair;
mod repository;
mod rollout;
mod settings;
mod simulation;
mod stores;
mod support;
mod swaps;
#[cfg(feature = "traces")]
mod traces;
mod traffic;
