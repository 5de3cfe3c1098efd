//! The matcher through its public API, on paused time unless a test is about threads.

mod damage;
mod limits;
mod migration;
mod model;
mod order;
mod polls;
mod storage;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel_matcher::store::{MemoryStore, Store};
use evenkeel_matcher::{Config, Matcher, QueueId, Task, TaskKind, testing};
use evenkeel_metrics::Report;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use futures_util::future::try_join_all;
use tokio::time::timeout;

const MOMENT: Duration = Duration::from_millis(1);

/// Starts a matcher with the test profile.
fn matcher_on(store: &(impl Store + Clone), configure: impl FnOnce(&mut Config)) -> Matcher {
    let mut config = testing::config();
    configure(&mut config);
    let fleets = Fleets::new(Arc::new(Native(PassThrough)), FleetConfig::default());
    Matcher::start(config, Arc::new(store.clone()), Arc::new(fleets)).unwrap()
}

fn matcher(configure: impl FnOnce(&mut Config)) -> Matcher {
    matcher_on(&MemoryStore::default(), configure)
}

fn orders() -> QueueId {
    QueueId::new("default", "orders", TaskKind::Activity)
}

fn worker() -> Worker {
    Worker::new("default", "orders", "1@host")
}

fn poll() -> Poll {
    Poll::activity(worker()).target(5)
}

/// Runs a call until it has to wait.
async fn waiting<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    assert!(timeout(MOMENT, call.as_mut()).await.is_err(), "it did not wait");
    call
}

async fn add_all(matcher: &Matcher, tasks: impl IntoIterator<Item = impl Into<Task>>) {
    let queue = orders();
    let mut tasks = tasks.into_iter().peekable();
    // Adds that wait together for the queue to load have no order.
    try_join_all(tasks.next().map(|task| matcher.add(&queue, task))).await.unwrap();
    while tasks.peek().is_some() {
        // A batch is small enough to be started in order.
        try_join_all(tasks.by_ref().take(25).map(|task| matcher.add(&queue, task))).await.unwrap();
    }
}

async fn next(matcher: &Matcher) -> Option<String> {
    matcher.poll(&poll()).await.unwrap().map(|dispatch| String::from_utf8(dispatch.task.into()).unwrap())
}

/// Takes up to `count` tasks, until a poll comes back empty.
async fn take(matcher: &Matcher, count: usize) -> Vec<String> {
    let mut tasks = Vec::new();
    while tasks.len() < count
        && let Some(task) = next(matcher).await
    {
        tasks.push(task);
    }
    tasks
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Counts the live tasks, of one kind or of all.
fn alive(matcher: &Matcher, kind: &[&str]) -> usize {
    matcher.metric("evenkeel_background_tasks", kind).unwrap() as usize
}
