use evenkeel_metrics::{BACKGROUND_TASKS, Metric, Report, Sink};
use serde::{Deserialize, Serialize};

use super::manager::task_kind;
use super::{Matcher, SWEEPER, lifecycle};
use crate::store::Format;

/// What a matcher has loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MatcherStatus {
    /// Whether new tasks are stored in the fairness format.
    pub fairness: bool,
    /// Queues in memory.
    pub queues: usize,
    /// Their partitions. Each has an active backlog manager.
    pub partitions: usize,
    /// The partitions that also have a draining one, as they are migrating.
    pub draining: usize,
    /// The tasks that wait in them.
    pub backlog: u64,
}

impl Matcher {
    /// What is loaded now.
    pub fn status(&self) -> MatcherStatus {
        let mut status =
            MatcherStatus { fairness: *self.context.fairness.borrow(), ..MatcherStatus::default() };
        for shared in self.all_loaded() {
            shared.read(|queue, now| {
                status.queues += 1;
                status.backlog += u64::from(queue.figures(now).size);
                for (_, is_active, _) in queue.backlogs() {
                    *(if is_active { &mut status.partitions } else { &mut status.draining }) += 1;
                }
            });
        }
        status
    }
}

const QUEUE: &[&str] = &["namespace", "queue", "type"];
static LOADED: Metric = Metric::gauge("evenkeel_partitions_loaded", "Queue partitions in memory.", &[]);
static MANAGERS: Metric = Metric::gauge(
    "evenkeel_backlog_managers",
    "Backlogs in memory, active or draining.",
    &["role", "format"],
);
static BACKLOG: Metric = Metric::gauge("evenkeel_backlog_tasks", "Tasks waiting for a poll.", QUEUE);
static BACKLOG_AGE: Metric =
    Metric::gauge("evenkeel_backlog_age_seconds", "The wait of the next task.", QUEUE);
static OPEN_POLLS: Metric = Metric::gauge("evenkeel_open_polls", "Polls waiting for a task.", QUEUE);

impl Report for Matcher {
    fn report(&self, sink: &mut dyn Sink) {
        for kind in [SWEEPER, lifecycle::TASK_KIND].into_iter().chain(Format::ALL.map(task_kind)) {
            sink.sample(&BACKGROUND_TASKS, &[kind], self.tasks.count(kind) as f64);
        }
        let mut managers = [[0; 2]; 2];
        for shared in self.all_loaded() {
            let (backlog, open_polls) = shared.read(|queue, now| {
                queue.backlogs().for_each(|(side, is_active, _)| {
                    managers[usize::from(is_active)][side.format as usize] += 1
                });
                (queue.figures(now), queue.open_polls())
            });
            let labels = [&shared.id.namespace, &shared.id.name, shared.id.type_name()];
            sink.sample(&BACKLOG, &labels, backlog.size.into());
            sink.sample(&BACKLOG_AGE, &labels, backlog.age.as_secs_f64());
            sink.sample(&OPEN_POLLS, &labels, open_polls as f64);
        }
        sink.sample(&LOADED, &[], managers[1].iter().sum::<u32>().into());
        for (role, counts) in ["draining", "active"].into_iter().zip(managers) {
            for (format, count) in Format::ALL.into_iter().zip(counts) {
                sink.sample(&MANAGERS, &[role, format.as_str()], count.into());
            }
        }
    }
}
