//! What the throttle policy is asked, and the guards on its answer.

use std::collections::BTreeMap;

use evenkeel_policy::Pattern;
use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer, ThrottleMemory, ThrottleQuestion};
use evenkeel_policy::throttle::MAX_NAMESPACES;
use evenkeel_replication::ApplyError;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

impl Rig {
    fn question(&mut self) -> ThrottleQuestion {
        self.stream.question(self.now, MemoryEpoch(0))
    }

    /// Answers a question with this list, and returns the list on the wire.
    fn list(&mut self, ids: &[&str]) -> Vec<String> {
        self.question();
        let listed = ids.iter().map(|&id| id.into()).collect();
        self.stream.handle_answer(self.now, ThrottleAnswer { listed, ..ThrottleAnswer::default() });
        self.ack().throttled
    }

    fn send_one_task_each(&mut self, namespaces: &[&str]) {
        let tasks = namespaces.iter().zip(1..).flat_map(|(namespace, id)| tasks(namespace, [id]));
        self.send(Batch::new(Some(Priority::High), tasks, 1_000_000));
    }
}

#[test]
fn the_observation_has_each_namespaces_high_traffic() {
    let mut rig = Rig::tiered(0, |config| {
        config.names = Arc::new(BTreeMap::from([("a".to_owned(), "shop".to_owned())]))
    });
    let mut batch = high(&[1, 2, 3], 4);
    for task in &mut batch.tasks {
        task.created = Some(rig.wall - 7 * SECOND);
    }
    rig.send(batch.clone());
    rig.send(batch);
    rig.send(low(&[9], 10));
    rig.wait(2 * SECOND);
    rig.apply(1);
    let failing = rig.take(2);
    let outcome = Err(ApplyError::Retry("down".into()));
    rig.stream.handle_outcome(rig.now, failing.id, SECOND, outcome, Evidence::default());

    let seen = rig.question().seen;
    let [shop] = &seen.namespaces[..] else { panic!("{seen:?}") };
    assert_eq!(
        (shop.name.as_deref(), shop.arrivals, shop.applied, shop.failed, shop.pending),
        (Some("shop"), 6, 1, 1, 2)
    );
    assert_eq!(
        (shop.oldest_pending_age, shop.lag, shop.idle, seen.interval),
        (2 * SECOND, 9 * SECOND, 2 * SECOND, 2 * SECOND)
    );
    assert_eq!((shop.apply_time.as_millis(), shop.listed, shop.isolated), (1005, false, false));

    rig.list(&["a"]);
    rig.send(high(&[], 4).on_lane("a"));
    let shop = rig.question().seen.namespaces.remove(0);
    assert_eq!((shop.arrivals, shop.pending, shop.listed, shop.isolated), (0, 2, true, true));
}

#[test]
fn lag_stands_until_the_sender_shows_that_it_has_no_more() {
    let mut rig = Rig::tiered(0, |_| ());
    rig.wait(SECOND);
    rig.send(high(&[1], 2));
    rig.wait(SECOND);
    rig.apply(1);
    assert_eq!(rig.question().seen.namespaces[0].lag, SECOND);
    rig.send(high(&[], 2));
    assert_eq!(rig.question().seen.namespaces[0].lag, Duration::ZERO);
    rig.wait(600 * SECOND);
    assert_eq!(rig.question().seen.namespaces, []);
}

#[test]
fn the_ack_carries_the_list_less_what_is_unknown_repeated_protected_or_over_the_cap() {
    let mut rig = Rig::tiered(0, |config| {
        config.max_lanes = 2;
        config.protected = vec![Pattern::new("pay*"), Pattern::new("e")];
        config.names = Arc::new(BTreeMap::from([("d".to_owned(), "payments".to_owned())]));
    });
    rig.send_one_task_each(&["a", "b", "c", "d", "e"]);
    assert_eq!(rig.list(&["ghost", "d", "e", "c", "c", "a", "b"]), ["c", "a"]);
}

#[test]
fn a_lane_that_outlives_its_listing_keeps_its_place_under_the_cap() {
    let mut rig = Rig::tiered(0, |config| config.max_lanes = 2);
    rig.send_one_task_each(&["a", "b", "c"]);
    rig.send(high(&[], 5).on_lane("c"));
    assert_eq!(rig.list(&["a", "b"]), ["a"]);
    assert_eq!(rig.list(&["a", "c", "b"]), ["a", "c"]);
    assert_eq!(rig.list(&["a", "b", "c"]), ["a"], "outranked, so that its lane retires");
    rig.send(high(&[], 5).on_lane("c").retiring());
    assert_eq!(rig.list(&["a", "b", "c"]), ["a", "b"]);
}

#[test]
fn a_list_stands_for_a_bounded_time_without_an_answer() {
    let mut rig = Rig::tiered(0, |_| ());
    rig.send_one_task_each(&["a"]);
    rig.list(&["a"]);
    rig.wait(29 * SECOND);
    assert_eq!(rig.ack().throttled, ["a"]);
    rig.wait(SECOND);
    assert!(rig.ack().throttled.is_empty());
}

#[test]
fn a_single_stack_list_stays_off_the_wire() {
    let mut rig = Rig::new(|_| ());
    rig.send(single(&[1], 2));
    assert!(rig.list(&["a"]).is_empty());
    assert_eq!(rig.stream.status(rig.now, rig.wall).throttled[0].id, "a");
}

#[test]
fn memory_follows_its_namespace_and_outlives_a_connection_but_not_an_epoch() {
    let mut rig = Rig::tiered(0, |_| ());
    rig.send_one_task_each(&["b"]);
    rig.question();
    let memory = ThrottleMemory { stream: vec![1], namespaces: vec![vec![2]] };
    rig.stream.handle_answer(rig.now, ThrottleAnswer { listed: vec![], memory });
    rig.stream.handle_disconnect("test".into());
    rig.send_one_task_each(&["a"]);
    assert_eq!(rig.question().memory, ThrottleMemory { stream: vec![1], namespaces: vec![vec![], vec![2]] });
    let after_swap = rig.stream.question(rig.now, MemoryEpoch(1)).memory;
    assert_eq!(after_swap, ThrottleMemory { stream: vec![], namespaces: vec![vec![], vec![]] });
}

#[test]
fn past_the_cap_on_namespaces_the_flood_stays_in_view_and_every_task_still_runs() {
    let mut rig = Rig::tiered(0, |_| ());
    rig.send(Batch::new(Some(Priority::High), tasks("flood", 1..10), 10));
    for id in 10..2100 {
        rig.send(Batch::new(Some(Priority::High), tasks(&format!("n{id}"), [id]), id + 1));
    }
    let namespaces = rig.question().seen.namespaces;
    assert_eq!((namespaces.len(), namespaces[0].pending, rig.running().len()), (MAX_NAMESPACES, 9, 2099));
}
