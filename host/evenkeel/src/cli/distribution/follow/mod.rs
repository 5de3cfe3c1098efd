//! Keeps a host's policies as a file says, so that many hosts agree with no coordinator.

mod converge;
mod file;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use evenkeel::engine::{Action, Engine, Origin, Pauser};
use evenkeel::metrics::{Metric, Report, Sink};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::support::output::with_suggestion;
use converge::{Refusals, converge};
use file::WantedPolicy;

/// The file is read often, because that is cheap and it may hold a pause.
const READ_EVERY: Duration = Duration::from_secs(1);

static IN_SYNC: Metric =
    Metric::gauge("evenkeel_follow_in_sync", "1 while the policies are as the followed file says.", &[]);

/// The policies of the last file that had no mistake, or `None` before there was one.
type LastGoodPolicies = Option<Vec<WantedPolicy>>;

pub(crate) struct Follower {
    path: PathBuf,
    /// How often tags and component files are looked at again.
    interval: Duration,
    is_file_good: AtomicBool,
    is_converged: AtomicBool,
}

impl Follower {
    pub(crate) fn new(path: PathBuf, interval: Duration) -> Self {
        Self { path, interval, is_file_good: AtomicBool::new(false), is_converged: AtomicBool::new(false) }
    }

    /// Follows the file. Reading and converging are two loops, so that a slow registry does not delay a pause.
    pub(crate) async fn run(self: Arc<Self>, engine: Arc<Engine>) {
        let (sender, receiver) = watch::channel(None);
        tokio::join!(self.keep_reading(&engine, &sender), self.keep_converging(&engine, receiver));
    }

    async fn keep_reading(&self, engine: &Arc<Engine>, last_good: &watch::Sender<LastGoodPolicies>) {
        let mut problems = ProblemLog::default();
        loop {
            let path = self.path.clone();
            let engine = engine.clone();
            let Ok(read) = spawn_blocking(move || read_and_obey_pause(&path, &engine)).await else { return };

            if let Ok(policies) = &read {
                let has_changed = last_good.borrow().as_ref() != Some(policies);
                if has_changed {
                    last_good.send_replace(Some(policies.clone()));
                }
            }
            problems.note(read.as_ref().err());
            self.is_file_good.store(read.is_ok(), Relaxed);

            sleep(READ_EVERY).await;
        }
    }

    async fn keep_converging(&self, engine: &Arc<Engine>, mut last_good: watch::Receiver<LastGoodPolicies>) {
        let mut problems = ProblemLog::default();
        let mut refusals = Refusals::new();
        loop {
            // A round starts when the file changes, or else when the interval is over.
            let _ = timeout(self.interval, last_good.changed()).await;
            let Some(policies) = last_good.borrow_and_update().clone() else { continue };

            let engine = engine.clone();
            let Ok(round) = spawn_blocking(move || converge(&engine, &policies, &refusals)).await else {
                return;
            };
            refusals = round.refusals;
            problems.note(round.first_problem.as_ref());
            self.is_converged.store(round.first_problem.is_none(), Relaxed);
        }
    }
}

impl Report for Follower {
    fn report(&self, sink: &mut dyn Sink) {
        let is_in_sync = self.is_file_good.load(Relaxed) && self.is_converged.load(Relaxed);
        sink.sample(&IN_SYNC, &[], u8::from(is_in_sync).into());
    }
}

/// Fails if a file has a mistake. It fetches no policy.
pub(crate) fn check(path: &Path) -> anyhow::Result<()> {
    file::read(path)?.policies?;
    Ok(())
}

/// Reads the file, pauses or resumes the engine as it says, and returns its policies.
fn read_and_obey_pause(path: &Path, engine: &Engine) -> anyhow::Result<Vec<WantedPolicy>> {
    let file = file::read(path)?;
    let is_paused = engine.status().paused_by.contains(&Pauser::File);
    if file.wants_pause != is_paused {
        let action =
            if file.wants_pause { Action::Pause(Pauser::File) } else { Action::Resume(Pauser::File) };
        engine.act(action, &origin())?;
    }
    file.policies
}

/// Returns what the history names as the author of the follower's changes.
fn origin() -> Origin {
    Origin::by("the followed file")
}

/// Logs a problem once, however many rounds it lasts.
#[derive(Default)]
struct ProblemLog {
    last: Option<String>,
}

impl ProblemLog {
    fn note(&mut self, error: Option<&anyhow::Error>) {
        let current = error.map(|error| with_suggestion(format!("{error:#}")));
        if let Some(problem) = &current
            && current != self.last
        {
            tracing::error!(problem, "cannot follow the policy file; the last good policies stay");
        }
        self.last = current;
    }
}
