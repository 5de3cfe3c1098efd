//! The short form of a host's traffic, which `evenkeel fleet` shows above the fleets.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use evenkeel_server::{MethodView, TrafficView, UpstreamStatus};

use crate::support::client::Client;
use crate::support::output::{printable, table};

const NAMESPACES_SHOWN: usize = 10;
const CODES_SHOWN: usize = 3;

/// Returns the traffic of these namespaces, or of all if none is named, with a blank line after it.
pub(crate) fn summary(client: &Client, namespaces: &[String]) -> String {
    match client.get::<TrafficView>("/v1/traffic") {
        Ok(mut traffic) => {
            traffic.methods.retain(|method| namespaces.is_empty() || namespaces.contains(&method.namespace));
            show(&traffic)
        }
        // A host of release 0.1.0 has no such route, and its fleets are still worth showing.
        Err(_) => "The host did not tell its traffic.\n\n".into(),
    }
}

fn show(traffic: &TrafficView) -> String {
    let mut text = format!("Client connections: {}\n", traffic.client_connections);
    for UpstreamStatus { address, state, reason, .. } in &traffic.upstreams {
        if let Some(reason) = reason {
            text += &format!("Upstream {address} is {}: {}\n", state.as_str(), printable(reason));
        }
    }

    let by_namespace = traffic.methods.chunk_by(|first, second| first.namespace == second.namespace);
    let mut namespaces: Vec<_> = by_namespace.map(Namespace::of).collect();
    namespaces.sort_by_key(|namespace| Reverse((namespace.failed, namespace.calls)));

    if !namespaces.is_empty() {
        let header = ["NAMESPACE", "CALLS SINCE START", "FAILED", "SLOWEST P99", "FAILURES"];
        text += &table(header, namespaces.iter().take(NAMESPACES_SHOWN).map(Namespace::row));
    }
    if namespaces.len() > NAMESPACES_SHOWN {
        text += &format!("And {} more; name one with --namespace.\n", namespaces.len() - NAMESPACES_SHOWN);
    }
    text + "\n"
}

/// The calls of all methods in one namespace.
struct Namespace<'a> {
    name: &'a str,
    calls: u64,
    failed: u64,
    /// The codes, with the most frequent first.
    failures: Vec<(&'a str, u64)>,
    /// The slowest method that is no long poll.
    slowest: Option<&'a MethodView>,
}

impl<'a> Namespace<'a> {
    fn of(methods: &'a [MethodView]) -> Self {
        let mut by_code = BTreeMap::<&str, u64>::new();
        for method in methods {
            // A worker that stops cancels its polls, which is no failure.
            let is_failure = |code: &str| !(method.long_poll && code == "CANCELLED");
            for (code, calls) in method.failures.iter().filter(|(code, _)| is_failure(code)) {
                *by_code.entry(code).or_default() += calls;
            }
        }
        let mut failures = Vec::from_iter(by_code);
        failures.sort_by_key(|&(_, calls)| Reverse(calls));

        let short_calls = methods.iter().filter(|method| !method.long_poll);
        Self {
            name: &methods[0].namespace,
            calls: methods.iter().map(|method| method.calls).sum(),
            failed: failures.iter().map(|(_, calls)| calls).sum(),
            failures,
            slowest: short_calls
                .max_by(|first, second| first.latency.p99_seconds.total_cmp(&second.latency.p99_seconds)),
        }
    }

    fn row(&self) -> [String; 5] {
        let latency =
            |slow: &MethodView| format!("{:.0} ms {}", slow.latency.p99_seconds * 1000.0, slow.method);
        let failures: Vec<_> =
            self.failures.iter().take(CODES_SHOWN).map(|(code, calls)| format!("{calls} {code}")).collect();
        [
            if self.name.is_empty() { "(none)".into() } else { self.name.into() },
            self.calls.to_string(),
            self.failed.to_string(),
            self.slowest.map_or("-".into(), latency),
            failures.join(", "),
        ]
    }
}
