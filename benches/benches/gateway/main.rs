//! What the gateway and the relay cost, beside nginx and HAProxy. Name parts to run only those. `profile` runs only
//! if it is named.
//!
//! It needs Linux, for `/proc`.

mod features;
mod memory;
mod profile;
mod proxies;
mod relay;
mod rivals;
mod work;

use evenkeel_benches::{is_benchmarking, release_binary};

const PARTS: [&str; 5] = ["features", "proxies", "memory", "relay", "profile"];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if !is_benchmarking() {
        return;
    }
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    assert!(named.iter().all(|name| PARTS.contains(&&name[..])), "the parts are {PARTS:?}");
    let is_chosen = |part: &str| named.is_empty() || named.iter().any(|name| name == part);

    let binary = release_binary();
    let stub = work::start_stub();
    if is_chosen("features") {
        features::measure(&binary, &stub).await;
    }
    if is_chosen("proxies") {
        proxies::compare(&binary, &stub).await;
    }
    if is_chosen("memory") {
        for open_polls in [10_000, 100_000] {
            memory::measure(&binary, open_polls).await;
        }
    }
    if is_chosen("relay") {
        relay::compare(&binary).await;
    }
    if named.iter().any(|name| name == "profile") {
        profile::print(&binary, &stub).await;
    }
}
