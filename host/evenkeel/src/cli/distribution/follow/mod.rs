//! Keeps a host's policies as a file says, so that many hosts agree with no coordinator.

mod candidate;
mod check;
mod converge;
mod file;
mod pause;
mod progress;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use evenkeel::HealthCheck;
use evenkeel::engine::{Action, Change, Engine, Options, Origin, Pauser};
use evenkeel::metrics::{Metric, Report, Sink};
use evenkeel_server::admin::{FollowStatus, OutOfSync};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub(crate) use check::check;
use converge::Converger;
use progress::{Problem, Progress, Reading};

/// The file is read often, because that is cheap and it may hold a pause.
const READ_EVERY: Duration = Duration::from_secs(1);

static IN_SYNC: Metric =
    Metric::gauge("evenkeel_follow_in_sync", "1 while the policies are as the followed file says.", &[]);
static OUT_OF_SYNC: Metric = Metric::gauge(
    "evenkeel_follow_out_of_sync",
    "1 for the reason why the policies are not as the followed file says.",
    &["cause"],
);

pub(crate) struct Follower {
    path: PathBuf,
    /// How often tags and component files are looked at again.
    interval: Duration,
    /// The engine's options, whose limits decide the budgets that the file leaves out.
    options: Options,
    progress: Mutex<Progress>,
    /// What the admin API shows. It is replaced whenever `progress` changes.
    pub(crate) status: Arc<Mutex<FollowStatus>>,
    round_is_due: Notify,
}

impl Follower {
    pub(crate) fn new(path: PathBuf, interval: Duration, options: Options) -> Self {
        let progress = Progress::default();
        let status = Arc::new(Mutex::new(progress.status()));
        Self { path, interval, options, progress: Mutex::new(progress), status, round_is_due: Notify::new() }
    }

    /// Reads the file for the first time. Call this before the host serves, so that a pause holds from the first call.
    pub(crate) fn begin(&self, engine: &Engine) {
        let history = engine.history();
        let has_stored_policies =
            history.iter().any(|entry| !matches!(entry.change, Change::Paused | Change::Resumed));
        self.update(|progress| progress.is_ready = has_stored_policies);
        self.read_file(engine);
    }

    /// Follows the file. Reading and converging are two loops, so that a slow registry does not delay a pause.
    pub(crate) async fn run(self: Arc<Self>, engine: Arc<Engine>) {
        tokio::join!(self.keep_reading(&engine), self.keep_converging(&engine));
    }

    /// Looks at tags and component files now, and not when the interval is over.
    pub(crate) fn reload(&self) {
        self.round_is_due.notify_one();
    }

    async fn keep_reading(self: &Arc<Self>, engine: &Arc<Engine>) {
        let mut known_revision = None;
        loop {
            let follower = self.clone();
            let engine = engine.clone();
            let revision = off_runtime(move || {
                follower.read_file(&engine);
                engine.status().revision
            });
            let revision = revision.await;

            // A rollback or a withdrawal puts the host out of sync, which is to show at once.
            if known_revision.replace(revision).is_some_and(|known| known != revision) {
                self.reload();
            }
            sleep(READ_EVERY).await;
        }
    }

    async fn keep_converging(&self, engine: &Arc<Engine>) {
        let mut converger = Converger::new(self.options.clone());
        loop {
            let _ = timeout(self.interval, self.round_is_due.notified()).await;
            let Some(policies) = lock(&self.progress).wanted.clone() else { continue };

            let engine = engine.clone();
            let round_policies = policies.clone();
            let round = off_runtime(move || {
                let problems = converger.round(&engine, &round_policies);
                (converger, problems)
            });
            let problems;
            (converger, problems) = round.await;
            self.update(|progress| progress.note_round(&policies, problems));
        }
    }

    /// Reads the file, pauses or resumes the engine as it says, and starts a round if its policies have changed.
    fn read_file(&self, engine: &Engine) {
        let file = file::read(&self.path);
        let obeyed = file.paused.map_or(Ok(()), |paused| set_pause(engine, paused));
        let policies = file.policies.map_err(|mistake| Problem::new(OutOfSync::File, mistake));

        let reading = Reading {
            policies: obeyed.and(policies),
            warnings: file.warnings,
            is_paused: file.paused == Some(true),
        };
        if self.update(|progress| progress.note_reading(reading)) {
            self.reload();
        }
    }

    /// Changes the progress, and publishes and logs the status that follows from it.
    fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut progress = lock(&self.progress);
        let result = change(&mut progress);

        let new = progress.status();
        let old = std::mem::replace(&mut *lock(&self.status), new.clone());
        drop(progress);
        log_change(&old, &new);
        result
    }
}

impl Report for Follower {
    fn report(&self, sink: &mut dyn Sink) {
        let cause = lock(&self.status).cause;
        sink.sample(&IN_SYNC, &[], u8::from(cause.is_none()).into());
        if let Some(cause) = cause {
            sink.sample(&OUT_OF_SYNC, &[cause.as_str()], 1.0);
        }
    }
}

impl HealthCheck for Follower {
    /// The problem itself can quote the file, so it is left to callers who have a token.
    fn why_not_ready(&self) -> Option<String> {
        if lock(&self.progress).is_ready {
            return None;
        }
        let cause = lock(&self.status).cause?.as_str();
        Some(format!(
            "this host has never had the policies of its followed file (cause: {cause}); see `evenkeel policy status`"
        ))
    }
}

fn set_pause(engine: &Engine, wants_pause: bool) -> Result<(), Problem> {
    let is_paused = engine.status().paused_by.contains(&Pauser::File);
    if wants_pause != is_paused {
        let action = if wants_pause { Action::Pause(Pauser::File) } else { Action::Resume(Pauser::File) };
        engine.act(action, &origin()).map_err(|error| Problem::new(OutOfSync::Host, error))?;
    }
    Ok(())
}

/// Returns what the history names as the author of the follower's changes.
fn origin() -> Origin {
    Origin::by("the followed file")
}

/// Logs a problem or a warning once, however many rounds it lasts.
fn log_change(old: &FollowStatus, new: &FollowStatus) {
    for warning in new.warnings.iter().filter(|warning| !old.warnings.contains(warning)) {
        tracing::warn!(warning, "the followed file needs a correction");
    }

    if new.problem == old.problem {
        return;
    }
    match new.cause {
        None => tracing::info!("the policies are as the followed file says"),
        Some(OutOfSync::Pending) => {}
        Some(cause) => tracing::error!(
            cause = cause.as_str(),
            problem = new.problem.as_deref(),
            "cannot follow the policy file; the last good policies stay"
        ),
    }
}

/// Runs blocking work, and passes on its panic, as a host must not go on with a follower that has ended.
async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
