//! Recording live decisions, and reading them back.

use std::time::Duration;

use evenkeel_engine::Policy;
use evenkeel_engine::recording::{self, Entry};

use super::*;
use crate::rollout::Site;

fn record(decisions: u32) -> Vec<u8> {
    let site = Site::new();
    let recorder = site.engine.record(Hook::Poller).unwrap();
    assert!(site.engine.record(Hook::Poller).is_err());
    for round in 0..decisions {
        let worker = ["a", "b"][round as usize % 2];
        let target = 1 + round % 2 * 20;
        let proposed = i32::from(round % 3 == 0);
        site.offer(0, worker, target, proposed);
    }

    let mut file = Vec::new();
    recorder.write(&mut file, Duration::ZERO).unwrap();
    site.engine.record(Hook::Poller).unwrap();
    file
}

#[test]
fn the_recorded_policy_gives_the_same_answers_again() {
    let file = record(100);
    let mut entries = recording::read(&file[..]).unwrap();
    let Some(Entry::Version(version)) = entries.next() else { panic!("the version comes first") };
    let policy = Policy::compile(&version.component, Default::default())
        .unwrap()
        .start(Hook::Poller, &Upload::default())
        .unwrap();
    let exchanges: Vec<_> = entries
        .filter_map(|entry| if let Entry::Decision(0, exchange) = entry { Some(exchange) } else { None })
        .collect();
    assert!(exchanges.len() == 100 && exchanges.iter().any(|exchange| exchange.answer() != "forward"));
    assert!(exchanges.iter().all(|exchange| {
        exchange.disagreement(&policy.ask_again(exchange, &version.memory_layout).0).is_none()
    }));
}

#[test]
fn a_damaged_file_is_read_up_to_the_damage() {
    let mut file = record(10);
    let count = |bytes: &[u8]| recording::read(bytes).unwrap().count();
    let counts: Vec<_> = (0..400).map(|cut| count(&file[..file.len() - cut])).collect();
    assert!(counts[0] == 12 && counts[1] == 11 && counts.is_sorted_by(|longer, shorter| longer >= shorter));
    let flipped = file.len() - 30;
    file[flipped] ^= 1;
    assert_eq!(count(&file), 10);
    for (file, expected) in [(&b"evenkeel recording\n\x02"[..], "format 2"), (b"", "not a recording")] {
        assert!(recording::read(file).err().unwrap().contains(expected));
    }
}

#[test]
fn a_full_buffer_drops_and_counts() {
    let file = record(33_000);
    assert!(matches!(recording::read(&file[..]).unwrap().last(), Some(Entry::End { dropped: 232 })));
}
