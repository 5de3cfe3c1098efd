//! A poll's cost against the size of its fleet. The workers take turns, which is the worst for the caches.

use std::fmt::Write;
use std::hint::black_box;
use std::time::Instant;

use evenkeel::Host;
use evenkeel::fleet::{Poll, Worker};
use evenkeel::matcher::{QueueId, TaskKind};
use evenkeel_benches::{Goal, Row, Unit, side_by_side};
use tokio::runtime::{Builder, Runtime};

const POLLS: usize = 10_000;

/// A host, and how many workers poll it.
struct Fleet {
    host: Host,
    workers: usize,
}

pub(crate) fn compare() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let [large, small] = [10_000, 10]
        .map(|workers| Fleet { host: runtime.block_on(Host::builder().start()).unwrap(), workers });

    let [matched_large, matched_small, viewed_large, viewed_small] = side_by_side(
        POLLS,
        [
            &mut || match_tasks(&runtime, &large),
            &mut || match_tasks(&runtime, &small),
            &mut || view_polls(&large),
            &mut || view_polls(&small),
        ],
    );

    for (work, figures, goal) in [
        (
            "a poll and its task, in a fleet of 10,000 workers",
            [matched_large, matched_small],
            Goal::AtMost(1.5),
        ),
        ("of that, the fleet view and the decision", [viewed_large, viewed_small], Goal::None),
    ] {
        Row { work, beside: "a fleet of 10", figures, unit: Unit::Seconds, goal }.print();
    }

    for Fleet { host, workers } in [large, small] {
        assert_eq!(host.fleets().snapshot()[0].pools.len(), workers);
        runtime.block_on(host.shutdown());
    }
}

fn match_tasks(runtime: &Runtime, Fleet { host, workers }: &Fleet) {
    let queue = QueueId::new("default", "orders", TaskKind::Activity);
    let matcher = host.matcher();
    each_poll(*workers, |poll| {
        let (dispatch, added) =
            runtime.block_on(async { tokio::join!(biased; matcher.poll(poll), matcher.add(&queue, "task")) });
        assert!(dispatch.unwrap().is_some() && added.is_ok());
    });
}

fn view_polls(Fleet { host, workers }: &Fleet) {
    let now = Instant::now();
    each_poll(*workers, |poll| _ = black_box(host.fleets().open_poll(now, poll).answer(now, 0, None)));
}

/// The one poll is rewritten, as a server has just decoded the one that it serves.
fn each_poll(workers: usize, mut serve: impl FnMut(&Poll)) {
    let mut poll = Poll::activity(Worker::new("default", "orders", ""));
    for worker in (0..workers).cycle().take(POLLS) {
        poll.worker.identity.clear();
        write!(poll.worker.identity, "{worker:05}@host").unwrap();
        poll.target = 9 + worker as u32 % 3;
        serve(&poll);
    }
}
