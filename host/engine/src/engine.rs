//! The engine's public face.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_utils::sync::Parker;
use evenkeel_policy::Pattern;
use evenkeel_policy::hook::{PollerHook, ThrottleHook};
use parking_lot::{Mutex, MutexGuard};

use crate::live::{LiveHook, Outlet, Routes, ShadowJob};
use crate::recording::Recorder;
use crate::rollout::control::Control;
use crate::rollout::library::Library;
use crate::rollout::store::MemoryStore;
use crate::sandbox::{Program, Sandbox};
use crate::{
    Action, Digest, Error, Explanation, HistoryEntry, Hook, HookStatus, Options, Origin, PerHook,
    PolicyStore, Refusal, Scope, Settings, Status, Upload, Version,
};

const RETRY_STORE_EVERY: Duration = Duration::from_secs(5);

/// Holds the versions of each hook, and changes their roles on request.
///
/// The hooks never block on I/O or on a swap. Every other method may, for as long as a compile takes:
/// in async code, call them from `spawn_blocking`.
pub struct Engine {
    sandbox: Arc<Sandbox>,
    hooks: PerHook<Arc<LiveHook>>,
    control: Arc<Mutex<Control>>,
    /// One compile at a time, as each can take much memory.
    uploading: Mutex<()>,
    _threads: [Thread; 2],
}

impl Engine {
    /// An engine that starts with the built-in defaults and stores nothing.
    pub fn in_memory() -> Result<Self, Error> {
        Self::open(MemoryStore::default(), Options::default())
    }

    /// An engine that resumes the versions in `store`. One that is damaged is withdrawn.
    pub fn open(store: impl PolicyStore, options: Options) -> Result<Self, Error> {
        let (sandbox, parker, (shadows, jobs)) =
            (Arc::new(Sandbox::new(options)?), Parker::new(), Outlet::<ShadowJob>::new());
        let (library, state) = Library::open(sandbox.clone(), Box::new(store))?;
        let control = Control::open(library, state, parker.unparker(), &shadows)?;
        let (hooks, control) = (control.hooks.clone(), Arc::new(Mutex::new(control)));

        // It withdraws a failing version when no operator is looking.
        let (waker, supervised) = (parker.unparker().clone(), control.clone());
        let supervise = move || {
            parker.park_timeout(RETRY_STORE_EVERY);
            supervised.lock().withdraw_condemned();
        };
        let supervisor = Thread::spawn("evenkeel-supervisor", supervise, move || waker.unpark())?;
        let shadow = Thread::spawn(
            "evenkeel-shadow",
            move || jobs.next(Duration::MAX).into_iter().for_each(ShadowJob::run),
            move || shadows.close(),
        )?;
        Ok(Self { sandbox, hooks, control, uploading: Mutex::new(()), _threads: [supervisor, shadow] })
    }

    /// The poller hook, for a fleet view. It follows every change.
    pub fn poller_hook(&self) -> Arc<dyn PollerHook> {
        self.hooks.poller.clone()
    }

    /// The throttle hook, for a receiver. It follows every change.
    pub fn throttle_hook(&self) -> Arc<dyn ThrottleHook> {
        self.hooks.throttle.clone()
    }

    /// Compiles, checks, tries, stores and starts a policy, and returns what changed.
    ///
    /// Every call that begins after this returns goes by the new version.
    pub fn upload(&self, mut upload: Upload) -> Result<Vec<HistoryEntry>, Error> {
        upload.check()?;
        let _one_at_a_time = self.uploading.lock();
        let program = self.program_for(&mut upload)?;
        let prepare = |hook| Ok(upload.prepare(&program, hook, &self.sandbox.options)?.0);
        let hooks = upload.hooks(&program)?;
        upload.check_guards(&hooks)?;
        let policies = hooks.into_iter().map(prepare).collect::<Result<_, Refusal>>()?;
        self.control().upload(&upload, policies)
    }

    /// Promotes, rolls back, unbinds, pauses or resumes, and returns what changed.
    ///
    /// A pause takes effect even if the store fails, and the error then says that it will not last.
    pub fn act(&self, action: Action, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        if !matches!(action, Action::Pause(_)) {
            return self.control().act(&action, origin);
        }
        // Before the lock, which a rollback holds while it compiles an old version.
        for hook in Hook::ALL {
            self.hooks[hook].publish(|old| Routes { is_paused: true, ..old.clone() });
        }
        self.control.lock().act(&action, origin)
    }

    /// [`Action::RollBack`] on the default binding. Returns the version that is then active.
    pub fn rollback(&self, hook: Hook) -> Result<Version, Error> {
        let mut control = self.control();
        control.act(&Action::RollBack(hook, Scope::default()), &Origin::default())?;
        Ok(control.active(hook, &Scope::default()).version.clone())
    }

    /// What runs now, and how it has fared.
    pub fn status(&self) -> Status {
        let control = self.control();
        let PerHook { poller, throttle } =
            PerHook::from_fn(|hook| HookStatus::of(&self.hooks[hook], control.memory_discards(hook)));
        Status {
            poller,
            throttle,
            paused_by: control.state.paused_by.iter().copied().collect(),
            revision: control.state.revision,
        }
    }

    /// The last 200 changes, oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.control().state.history.iter().cloned().collect()
    }

    /// Recent decisions about the workers and namespaces that fit, newest first. With a pattern for
    /// workers, only the poller hook's.
    pub fn explain(
        &self,
        worker: Option<&Pattern>,
        namespace: Option<&Pattern>,
        limit: usize,
    ) -> Vec<Explanation> {
        let wanted = |identity: Option<&str>, of: &str| {
            worker.is_none_or(|worker| identity.is_some_and(|identity| worker.matches(identity)))
                && namespace.is_none_or(|namespace| namespace.matches(of))
        };
        let mut found = Vec::new();
        for subject in Hook::ALL.into_iter().flat_map(|hook| self.hooks[hook].subjects()) {
            found.extend(subject.explain(&wanted, limit));
            found.sort_by_key(|explanation| explanation.age_ms);
            found.truncate(limit);
        }
        found
    }

    /// Starts to copy the hook's decisions. A hook has one recorder at a time.
    pub fn record(&self, hook: Hook) -> Result<Recorder, Error> {
        let _one_at_a_time = self.control.lock();
        Recorder::attach(self.hooks[hook].clone())
    }

    /// The component of a version that runs.
    pub fn component(&self, digest: Digest) -> Option<Vec<u8>> {
        Some(self.control.lock().library.compiled(digest)?.component.to_vec())
    }

    /// Whether this component, or these settings of it, were withdrawn or rolled back and not uploaded since.
    /// Whatever uploads by itself must ask first.
    pub fn has_given_up(&self, hook: Hook, digest: Digest, settings: &Settings) -> bool {
        self.control().state.hooks[hook].has_given_up(digest, settings)
    }

    fn program_for(&self, upload: &mut Upload) -> Result<Arc<Program>, Error> {
        let Some(component) = &upload.component else {
            let control = self.control();
            let active = control.active(upload.hook.unwrap_or(Hook::Poller), &upload.scope);
            let Version { settings, budgets, source, .. } = active.version.clone();
            (upload.fuel, upload.memory_bytes) =
                (upload.fuel.or(Some(budgets.fuel)), upload.memory_bytes.or(Some(budgets.memory_bytes)));
            (upload.settings, upload.source) = (upload.settings.take().or(Some(settings)), source);
            // Or a version that is withdrawn meanwhile would come back.
            upload.origin.revision.get_or_insert(control.state.revision);
            return Ok(active.policy.program.clone());
        };
        self.sandbox.admit(component)?;
        let digest = Digest::of(component);
        let known = self.control.lock().library.compiled(digest);
        known.map_or_else(|| self.sandbox.compile(component, digest).map(Arc::new), Ok)
    }

    /// Does not leave a due withdrawal to the supervisor, so that nobody acts on a condemned version.
    fn control(&self) -> MutexGuard<'_, Control> {
        let mut control = self.control.lock();
        control.withdraw_condemned();
        control
    }
}

/// Repeats a step that blocks, until it is dropped.
struct Thread {
    stop: Arc<AtomicBool>,
    wake: Box<dyn Fn() + Send + Sync>,
    thread: Option<JoinHandle<()>>,
}

impl Thread {
    fn spawn(
        name: &str,
        mut step: impl FnMut() + Send + 'static,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopping = stop.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while !stopping.load(Ordering::Acquire) {
                step();
            }
        });
        Ok(Self {
            stop,
            wake: Box::new(wake),
            thread: Some(thread.map_err(|error| Error::Sandbox(error.to_string()))?),
        })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        (self.wake)();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("a thread of the policy engine panicked");
        }
    }
}
