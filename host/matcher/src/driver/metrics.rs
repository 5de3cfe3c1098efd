//! What the matcher reports of itself: its status and its metrics.

use evenkeel_metrics::{BACKGROUND_TASKS, DAMAGED_ROWS, Metric, Report, Sink};
use serde::{Deserialize, Serialize};

use super::manager::task_kind;
use super::{Matcher, SWEEPER_TASK_KIND, lifecycle};
use crate::store::Format;

/// What a matcher has loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MatcherStatus {
    /// Whether new tasks are stored in the fairness format.
    pub fairness: bool,
    /// The number of queues in memory.
    pub queues: usize,
    /// The number of their partitions. Each has an active backlog manager.
    pub partitions: usize,
    /// The partitions that also have a draining one, as they are migrating.
    pub draining: usize,
    /// The tasks that wait in the queues in memory.
    pub backlog: u64,
}

impl Matcher {
    /// Returns what is loaded now.
    pub fn status(&self) -> MatcherStatus {
        let mut status =
            MatcherStatus { fairness: *self.context.fairness.borrow(), ..MatcherStatus::default() };
        for loaded in self.all_loaded() {
            loaded.read(|queue, now| {
                status.queues += 1;
                status.backlog += u64::from(queue.figures(now).size);
                for backlog in queue.backlogs() {
                    if backlog.is_active {
                        status.partitions += 1;
                    } else {
                        status.draining += 1;
                    }
                }
            });
        }
        status
    }
}

const QUEUE_LABELS: &[&str] = &["namespace", "queue", "type"];
static LOADED: Metric = Metric::gauge("evenkeel_partitions_loaded", "Queue partitions in memory.", &[]);
static MANAGERS: Metric = Metric::gauge(
    "evenkeel_backlog_managers",
    "Backlogs in memory, active or draining.",
    &["role", "format"],
);
static BACKLOG: Metric = Metric::gauge("evenkeel_backlog_tasks", "Tasks waiting for a poll.", QUEUE_LABELS);
static BACKLOG_AGE: Metric =
    Metric::gauge("evenkeel_backlog_age_seconds", "The wait of the next task.", QUEUE_LABELS);
static OPEN_POLLS: Metric = Metric::gauge("evenkeel_open_polls", "Polls waiting for a task.", QUEUE_LABELS);

impl Report for Matcher {
    fn report(&self, sink: &mut dyn Sink) {
        for kind in [SWEEPER_TASK_KIND, lifecycle::TASK_KIND].into_iter().chain(Format::ALL.map(task_kind)) {
            sink.sample(&BACKGROUND_TASKS, &[kind], self.tasks.count(kind) as f64);
        }
        sink.sample(&DAMAGED_ROWS, &["matcher"], self.context.set_aside.count() as f64);

        // These count the managers of each format.
        let mut active = [0u32; 2];
        let mut draining = [0u32; 2];
        for loaded in self.all_loaded() {
            let (backlog, open_polls) = loaded.read(|queue, now| {
                for backlog in queue.backlogs() {
                    let counts = if backlog.is_active { &mut active } else { &mut draining };
                    counts[backlog.side.format as usize] += 1;
                }
                (queue.figures(now), queue.open_polls())
            });
            let labels = [&loaded.id.namespace, &loaded.id.name, loaded.id.type_name()];
            sink.sample(&BACKLOG, &labels, backlog.size.into());
            sink.sample(&BACKLOG_AGE, &labels, backlog.age.as_secs_f64());
            sink.sample(&OPEN_POLLS, &labels, open_polls as f64);
        }

        sink.sample(&LOADED, &[], active.iter().sum::<u32>().into());
        for (role, counts) in [("draining", draining), ("active", active)] {
            for (format, count) in Format::ALL.into_iter().zip(counts) {
                sink.sample(&MANAGERS, &[role, format.as_str()], count.into());
            }
        }
    }
}
