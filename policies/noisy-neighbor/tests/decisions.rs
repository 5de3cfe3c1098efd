//! What the policy lists, tick by tick.

use std::time::Duration;

use evenkeel_noisy_neighbor::NoisyNeighbor;
use evenkeel_policy::testing::TestStream;
use evenkeel_policy::throttle::Namespace;

const NOBODY: [&str; 0] = [];

fn stream(settings: &str) -> TestStream<NoisyNeighbor> {
    TestStream::new(settings).unwrap()
}

/// A namespace whose pending tasks have waited a second.
fn tenant(id: &str, pending: u32) -> Namespace {
    let mut namespace = Namespace::new(id);
    namespace.name = Some(format!("{id}-name"));
    namespace.pending = pending;
    namespace.arrivals = 10;
    namespace.oldest_pending_age = Duration::from_secs(pending.min(1).into());
    namespace.lag = namespace.oldest_pending_age;
    namespace
}

fn with_quiet(floods: &[Namespace]) -> Vec<Namespace> {
    (0..5).map(|i| tenant(&format!("quiet-{i}"), 3)).chain(floods.iter().cloned()).collect()
}

#[test]
fn floods_are_listed_worst_first() {
    assert_eq!(stream("{}").tick(&with_quiet(&[tenant("a", 900), tenant("b", 4000)])), ["b", "a"]);
}

#[test]
fn two_floods_of_three_tenants_are_listed_if_the_third_waits() {
    let beside = |pending| stream("{}").tick(&[tenant("a", 9000), tenant("b", 8000), tenant("c", pending)]);
    assert_eq!((beside(1), beside(0)), (vec!["a".into(), "b".into()], vec![]));
}

#[test]
fn a_small_or_brief_backlog_is_no_flood() {
    let mut brief = tenant("brief", 5000);
    brief.oldest_pending_age = Duration::from_millis(50);
    assert_eq!(stream("{}").tick(&with_quiet(&[brief, tenant("small", 99)])), NOBODY);
}

#[test]
fn an_evenly_loaded_shard_lists_nobody() {
    let mut even: Vec<_> = (0..10).map(|i| tenant(&format!("t{i}"), 900 + 30 * i)).collect();
    even.push(tenant("idle", 0));
    assert_eq!(stream("{}").tick(&even), NOBODY);
}

#[test]
fn a_flood_is_listed_only_if_another_tenant_was_seen_lately() {
    let silent_for = |seconds| {
        let mut other = Namespace::new("other");
        other.idle = Duration::from_secs(seconds);
        stream(r#"{"tenant_window": "1m"}"#).tick(&[tenant("flood", 5000), other])
    };
    assert_eq!(silent_for(30), ["flood"]);
    assert_eq!(silent_for(90), NOBODY);
    assert_eq!(stream("{}").tick(&[tenant("flood", 5000)]), NOBODY);
}

#[test]
fn a_queue_at_the_source_counts_though_nothing_is_pending() {
    let mut flood = tenant("flood", 0);
    flood.arrivals = 100;
    flood.lag = Duration::from_secs(20);
    assert_eq!(stream("{}").tick(&with_quiet(&[flood])), ["flood"]);
}

fn ticks_until_release(stream: &mut TestStream<NoisyNeighbor>, calm: &Namespace) -> Option<usize> {
    (0..100).position(|_| stream.tick(&with_quiet(std::slice::from_ref(calm))).is_empty())
}

#[test]
fn release_waits_for_the_drain_and_a_relapse_waits_longer() {
    let mut stream = stream("{}");
    stream.tick(&with_quiet(&[tenant("a", 5000)]));
    assert_eq!(
        ticks_until_release(&mut stream, &tenant("a", 60)),
        None,
        "too small to list, too large to release"
    );
    assert_eq!(ticks_until_release(&mut stream, &tenant("a", 0)), Some(5));
    stream.tick(&with_quiet(&[tenant("a", 5000)]));
    assert_eq!(ticks_until_release(&mut stream, &tenant("a", 0)), Some(60));
}

#[test]
fn a_starved_lane_is_not_mistaken_for_calm() {
    let mut stream = stream("{}");
    stream.tick(&with_quiet(&[tenant("a", 5000)]));
    let mut starved = Namespace::new("a");
    starved.isolated = true;
    starved.lag = Duration::from_secs(60);
    assert_eq!(ticks_until_release(&mut stream, &starved), None);
}

#[test]
fn never_and_first_match_names_and_ids() {
    let floods = with_quiet(&[tenant("a", 3000), tenant("b", 2000), tenant("c", 1000)]);
    assert_eq!(stream(r#"{"never": ["a-na*"], "first": ["c"]}"#).tick(&floods), ["c", "b"]);
    assert_eq!(stream(r#"{"first": ["quiet-*"]}"#).tick(&floods), ["a", "b", "c"]);
}

#[test]
fn bad_settings_are_named() {
    let too_many = format!(r#"{{"never": [{}]}}"#, vec![r#""a""#; 65].join(","));
    for (settings, expected) in [
        (r#"{"min_backlog": 0}"#, "`min_backlog`"),
        (r#"{"outsized_ratio": 1}"#, "`outsized_ratio`"),
        (r#"{"min_wait": "soon"}"#, "`min_wait`"),
        (&too_many, "64 patterns"),
    ] {
        let error = TestStream::<NoisyNeighbor>::new(settings).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
