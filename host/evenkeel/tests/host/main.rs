//! The whole host: as a library, over gRPC, as a binary, and with real Temporal workers.

mod admin;
mod cli;
mod durability;
mod frontend;
mod gateway;
mod guards;
mod real_replication;
mod real_sdk;
mod replication;
mod replication_pair;
mod repository;
mod support;
mod swaps;
