//! Random adds, polls, migrations and crashes over a store that delays and fails its calls.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Mutex;

use bytes::Bytes;
use evenkeel_matcher::Error;
use evenkeel_matcher::store::{BacklogId, Position};
use evenkeel_matcher::testing::{Call, Fault, FaultyStore};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::*;

#[derive(Default)]
struct Model {
    added: usize,
    accepted: BTreeSet<Bytes>,
    delivered: BTreeSet<Bytes>,
    /// The ack levels of the writes that took effect.
    acks: BTreeMap<(BacklogId, u8), Position>,
    stored: BTreeMap<(BacklogId, Position), Bytes>,
    violations: Vec<String>,
}

impl Model {
    fn next_number(&mut self) -> usize {
        self.added += 1;
        self.added
    }
}

/// Payloads end with their number, so that a stored task can be told from its bytes.
fn payload(number: usize) -> Bytes {
    format!("{number:08}").into()
}

/// Returns a rule that checks the writes that reach the store.
fn audit(model: Arc<Mutex<Model>>) -> impl FnMut(Call) -> Fault {
    let mut ranges = BTreeMap::<BacklogId, i64>::new();
    move |call| {
        let Model { accepted, delivered, acks, stored, violations, .. } = &mut *model.lock().unwrap();
        match call {
            Call::Acquire(id) => *ranges.entry(id.clone()).or_default() += 1,
            Call::Write(id, write) if ranges[id] == write.expected_range => {
                ranges.insert(id.clone(), write.range);
                for through in &write.delete_through {
                    if acks.insert((id.clone(), through.level), *through) > Some(*through) {
                        violations.push(format!("an ack level fell to {through:?}"));
                    }
                    let level = (id.clone(), Position { level: through.level, ..Position::default() })
                        ..=(id.clone(), *through);
                    let passed = stored.extract_if(level, |_, _| true).map(|(_, task)| task);
                    let lost = passed.filter(|task| accepted.contains(task) && !delivered.contains(task));
                    violations.extend(lost.map(|task| format!("an ack level passed {task:?}")));
                }
                for (at, task) in &write.tasks {
                    if acks.get(&(id.clone(), at.level)) >= Some(at) {
                        violations.push(format!("{at:?} was written below the ack level"));
                    }
                    stored.insert((id.clone(), *at), task.slice(task.len() - 8..));
                }
            }
            _ => {}
        }
        Fault::None
    }
}

fn misbehave(mut rng: Rng) -> impl FnMut(Call) -> Fault {
    move |_| match rng.u8(..100) {
        0..3 => Fault::Fail,
        3..6 => Fault::FailAfterwards,
        6..60 => Fault::Delay(MOMENT * rng.u32(1..40)),
        _ => Fault::None,
    }
}

async fn keep_adding(matcher: &Matcher, model: &Mutex<Model>, mut rng: Rng, padding: usize) {
    loop {
        let number = model.lock().unwrap().next_number();
        let task = Task::new([&vec![0; padding][..], &payload(number)].concat());
        let task =
            task.priority(rng.i32(2..4)).fairness(rng.u8(..4).to_string(), [0.1, 1.0, 9.0][rng.usize(..3)]);
        if matcher.add(&orders(), task).await.is_ok() {
            model.lock().unwrap().accepted.insert(payload(number));
        }
        sleep(MOMENT * rng.u32(1..60)).await;
    }
}

async fn keep_polling(matcher: &Matcher, model: &Mutex<Model>, mut rng: Rng) {
    loop {
        let delay = MOMENT * rng.u32(..30);
        let fails = rng.u8(..10) == 0;
        let patience = MOMENT * rng.u32(1..300);
        let start = async |task: Bytes| {
            sleep(delay).await;
            if fails {
                return Err(Error::NoPoller);
            }
            let number = Bytes::copy_from_slice(&task[task.len() - 8..]);
            model.lock().unwrap().delivered.insert(number);
            Ok(Some(()))
        };
        let _ = timeout(patience, matcher.poll_with(&poll(), pending(), start)).await;
        sleep(MOMENT).await;
    }
}

async fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let model = Arc::<Mutex<Model>>::default();
    let audited = FaultyStore::new(MemoryStore::default());
    audited.set_rule(audit(model.clone()));
    let store = FaultyStore::new(audited);
    store.set_rule(misbehave(rng.fork()));
    // Large tasks overflow the window after a few.
    let padding = if rng.u8(..3) == 0 { 300_000 } else { 0 };
    let start = |rng: &mut Rng| {
        matcher_on(&store, |config| {
            config.fairness = rng.bool();
            config.partitions = rng.u32(1..3);
        })
    };

    let mut matcher = start(&mut rng);
    let mut rival = None;
    for _ in 0..12 {
        let adders =
            join_all((0..rng.usize(..4)).map(|_| keep_adding(&matcher, &model, rng.fork(), padding)));
        let pollers = join_all((0..rng.usize(..4)).map(|_| keep_polling(&matcher, &model, rng.fork())));
        let _ =
            timeout(MOMENT * rng.u32(100..1500), async { tokio::join!(adders, pollers, pending::<()>()) })
                .await;
        match rng.u8(..6) {
            0 => matcher = start(&mut rng),
            1 => {
                matcher.shutdown().await;
                matcher = start(&mut rng);
            }
            2 => rival = Some(std::mem::replace(&mut matcher, start(&mut rng))),
            3 => sleep(Duration::from_secs(rng.u64(10..40))).await,
            _ => matcher.set_fairness(rng.bool()),
        }
    }

    // The same matcher must recover by itself, with no reload to unstick a reader.
    drop(rival);
    store.set_rule(|_| Fault::None);
    let _ = timeout(Duration::from_secs(75), async {
        loop {
            let task =
                matcher.poll(&poll()).await.ok().flatten().map(|got| got.task.slice(got.task.len() - 8..));
            model.lock().unwrap().delivered.extend(task);
        }
    })
    .await;
    let model = model.lock().unwrap();
    assert_eq!(model.violations, [""; 0], "seed {seed}");
    assert_eq!(model.accepted.difference(&model.delivered).next(), None, "seed {seed} lost a task");
    assert_eq!((matcher.status().backlog, matcher.status().draining), (0, 0), "seed {seed}");
}

/// Set `EVENKEEL_SEEDS` to run more seeds.
#[tokio::test(start_paused = true)]
async fn no_task_is_lost_no_reader_stalls_and_no_ack_level_falls() {
    for seed in 0..std::env::var("EVENKEEL_SEEDS").map_or(150, |count| count.parse().unwrap()) {
        run(seed).await;
    }
}
