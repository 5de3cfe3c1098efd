//! Configuration, followed and settings files. No file or address that they name is opened.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use evenkeel::engine::Settings;
use evenkeel_fair_tenants::FairTenants;
use evenkeel_least_loaded::LeastLoaded;
use evenkeel_policy::admission::{self, Decision, Details, Kind};
use evenkeel_policy::dispatch::{self, Names};
use evenkeel_policy::hook::{AdmissionHook, DispatchHook, DispatchMemory, DispatchQuestion, Native};
use tempfile::{NamedTempFile, TempPath};

use crate::args;
use crate::config::Config;
use crate::followed;
use crate::output::suggestion::with_suggestion;
use crate::support::text_file;

static FILE: LazyLock<TempPath> = LazyLock::new(|| NamedTempFile::new().unwrap().into_temp_path());

/// The input is tried as each kind of file, and its first line as a `--set`.
pub fn check(input: &[u8]) {
    std::fs::write(&*FILE, input).unwrap();
    let Ok(text) = text_file::read(&FILE) else { return };

    let as_file = args::Settings { config: Some(FILE.to_path_buf()), set: Vec::new() };
    let as_flag = args::Settings { config: None, set: text.lines().take(1).map(Into::into).collect() };
    let outcomes = [
        Config::load(&as_file).and_then(resolve),
        Config::load(&as_flag).and_then(resolve),
        followed::read(&FILE),
    ];
    for error in outcomes.into_iter().filter_map(Result::err) {
        let message = format!("{error:#}");
        assert!(!message.is_empty() && with_suggestion(message.clone()).contains(message.trim_end()));
    }

    if let Ok(settings) = text.parse::<Settings>() {
        // Settings are stored as JSON, and must read back as they were.
        match settings.to_string().parse::<Settings>() {
            Ok(again) => assert_eq!(again, settings),
            // An upload refuses settings that are nested this deeply.
            Err(refusal) => assert!(refusal.to_string().contains("recursion limit"), "{refusal}"),
        }
        check_fair_tenants(&settings.to_string());
        check_least_loaded(&settings.to_string());
    }
}

/// Settings that are accepted give each call a tenant, and terms that Temporal and a bucket can use.
fn check_fair_tenants(json: &str) {
    let Ok(policy) = Native::<FairTenants>::admission(json) else { return };
    let mut details = Details::default();
    details.id = "ads/order-1".into();
    details.add_header("x-team", "ads");

    for kind in [Kind::Start, Kind::Signal, Kind::List] {
        let seen = Arc::new(admission::Observation::new(kind, "Method", "shop", details.clone()));
        let decision = AdmissionHook::decide(&policy, Instant::now(), &seen).unwrap();
        assert!(decision.tenant().is_some_and(|tenant| !tenant.is_empty()));

        let Decision::Admit(terms) = decision else {
            assert!(kind.adds_work(), "a rule refuses a read");
            continue;
        };
        assert!(terms.limit.as_ref().is_none_or(|limit| limit.rate > 0.0 && limit.burst >= 1.0));
        assert!(terms.fairness_weight.is_none_or(|weight| (0.001..=1000.0).contains(&weight)));
        assert_ne!(terms.priority, Some(0));
    }
}

/// The limits for a new worker are those in the settings, and none of them stops all work.
fn check_least_loaded(json: &str) {
    let Ok(policy) = Native::<LeastLoaded>::dispatch(json) else { return };
    let seen = dispatch::Observation::new(Names::default(), None, None);
    let question = DispatchQuestion { seen, memory: DispatchMemory::default() };
    let decision = DispatchHook::decide(&policy, Instant::now(), &mut |_| question.clone()).unwrap().decision;

    let given: serde_json::Value = serde_json::from_str(json).unwrap();
    for (limit, key) in [(decision.limit, "max_per_worker"), (decision.fleet_limit, "max_per_fleet")] {
        assert_eq!(limit.map(u64::from), given[key].as_u64());
        assert_ne!(limit, Some(0));
    }
}

fn resolve(config: Config) -> anyhow::Result<()> {
    config.fleet.resolve(config.observe);
    config.listener.resolve()?;
    config.gateway.resolve(config.upstream)?;
    let matcher = config.matcher.resolve();
    let replication = config.replication.resolve()?;
    let sender = replication.sender.map_or(Ok(()), |sender| sender.check(replication.receiver.shards));
    config.activities.resolve("activities.db".into()).check()?;
    config.relay.resolve("source:7233".into())?.queue.check().map_err(anyhow::Error::msg)?;
    matcher.check().and(replication.receiver.check()).and(sender).map_err(anyhow::Error::msg)
}
