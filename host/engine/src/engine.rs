//! The engine's public face.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::sync::Parker;
use evenkeel_policy::Pattern;
use parking_lot::{Mutex, MutexGuard};

use crate::hook::exchange::ExplainFilter;
use crate::live::{LiveHook, LossyReceiver, LossySender, Routes, ShadowJob, lossy_channel};
use crate::recording::Recorder;
use crate::rollout::control::Control;
use crate::rollout::library::Library;
use crate::rollout::store::MemoryStore;
use crate::sandbox::{Program, Sandbox};
use crate::thread::OwnedThread;
use crate::{
    Action, BindingScope, Digest, Error, Explanation, HistoryEntry, Hook, HookStatus, Options, Origin,
    PerHook, PolicyStore, Settings, Status, Upload, Version,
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
    /// This lock allows one compile at a time, as each can take much memory.
    uploading: Mutex<()>,
    _supervisor: OwnedThread,
    _shadow_runner: OwnedThread,
}

impl Engine {
    /// An engine that starts with the built-in defaults and stores nothing.
    pub fn in_memory() -> Result<Self, Error> {
        Self::open(MemoryStore::default(), Options::default())
    }

    /// An engine that resumes the versions in `store`. One that is damaged is withdrawn.
    pub fn open(store: impl PolicyStore, options: Options) -> Result<Self, Error> {
        let sandbox = Arc::new(Sandbox::new(options)?);
        let parker = Parker::new();
        let (job_sender, job_receiver) = lossy_channel();

        let mut library = Library::new(sandbox.clone(), Box::new(store));
        let state = library.load_state()?;
        let control = Control::open(library, state, parker.unparker(), &job_sender)?;
        let hooks = control.hooks.clone();
        let control = Arc::new(Mutex::new(control));

        Ok(Self {
            _supervisor: spawn_supervisor(parker, control.clone())?,
            _shadow_runner: spawn_shadow_runner(job_sender, job_receiver)?,
            sandbox,
            hooks,
            control,
            uploading: Mutex::new(()),
        })
    }

    /// Compiles, checks, tries, stores and starts a policy, and returns what changed.
    ///
    /// Every call that begins after this returns goes by the new version.
    pub fn upload(&self, mut upload: Upload) -> Result<Vec<HistoryEntry>, Error> {
        upload.check()?;
        let _one_at_a_time = self.uploading.lock();
        let program = self.program_for(&mut upload)?;
        let hooks = upload.hooks(&program)?;
        upload.check_guards(&hooks)?;

        let mut policies = Vec::new();
        for hook in hooks {
            policies.push(upload.prepare(&program, hook, &self.sandbox.options)?.policy);
        }
        self.control().upload(&upload, policies)
    }

    /// Promotes, rolls back, unbinds, pauses or resumes, and returns what changed.
    ///
    /// A pause takes effect even if the store fails, and the error then says that it will not last.
    pub fn act(&self, action: Action, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        if !matches!(action, Action::Pause(_)) {
            return self.control().act(&action, origin);
        }
        // The pause comes before the lock, which a rollback holds while it compiles an old version.
        for hook in Hook::ALL {
            self.hooks[hook].publish(|old| Routes { is_paused: true, ..old.clone() });
        }
        self.control.lock().act(&action, origin)
    }

    /// Does [`Action::RollBack`] on the default binding, and returns the version that is then active.
    pub fn rollback(&self, hook: Hook) -> Result<Version, Error> {
        let mut control = self.control();
        control.act(&Action::RollBack(hook, BindingScope::default()), &Origin::default())?;
        Ok(control.active(hook, &BindingScope::default()).version.clone())
    }

    /// What runs now, and how it has fared.
    pub fn status(&self) -> Status {
        let control = self.control();
        let hooks = PerHook::from_fn(|hook| HookStatus::of(&self.hooks[hook], control.memory_discards(hook)));
        let paused_by = control.state.paused_by.iter().copied().collect();
        Status::new(hooks, paused_by, control.state.revision)
    }

    /// The last 200 changes, oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.control().state.history.iter().cloned().collect()
    }

    /// Recent decisions about the workers and namespaces that fit, newest first. With a pattern for
    /// workers, it gives only the decisions that were about a worker.
    pub fn explain(
        &self,
        worker: Option<&Pattern>,
        namespace: Option<&Pattern>,
        limit: usize,
    ) -> Vec<Explanation> {
        let filter = ExplainFilter { worker, namespace };
        let mut found = Vec::new();
        for bound in Hook::ALL.into_iter().flat_map(|hook| self.hooks[hook].bound_hooks()) {
            found.extend(bound.explain(&filter, limit));
            found.sort_by_key(|explanation| explanation.age_ms);
            found.truncate(limit);
        }
        found
    }

    /// Starts to copy the hook's decisions. A hook has one recorder at a time.
    pub fn record(&self, hook: Hook) -> Result<Recorder, Error> {
        let _one_at_a_time = self.control.lock();
        Recorder::attach(self.live_hook(hook))
    }

    /// The component of a version that runs.
    pub fn component(&self, digest: Digest) -> Option<Vec<u8>> {
        let program = self.control.lock().library.compiled(digest)?;
        Some(program.component.to_vec())
    }

    /// Whether this component, or these settings of it, were withdrawn or rolled back and not uploaded since.
    /// Whatever uploads by itself must ask first.
    pub fn has_given_up(&self, hook: Hook, digest: Digest, settings: &Settings) -> bool {
        self.control().state.hooks[hook].has_given_up(digest, settings)
    }

    pub(crate) fn live_hook(&self, hook: Hook) -> Arc<LiveHook> {
        self.hooks[hook].clone()
    }

    /// Compiles the upload's component. An upload with none gets that of the active version, and its terms.
    fn program_for(&self, upload: &mut Upload) -> Result<Arc<Program>, Error> {
        let Some(component) = &upload.component else {
            let control = self.control();
            let active = control.active(upload.hook.unwrap_or(Hook::IMPLIED), &upload.scope);
            upload.inherit_from(&active.version);
            // Otherwise a version that is withdrawn meanwhile would come back.
            upload.origin.revision.get_or_insert(control.state.revision);
            return Ok(active.policy.program.clone());
        };

        self.sandbox.admit(component)?;
        let digest = Digest::of(component);
        let known = self.control.lock().library.compiled(digest);
        match known {
            Some(program) => Ok(program),
            None => Ok(Arc::new(self.sandbox.compile(component, digest)?)),
        }
    }

    /// Locks the control and makes any withdrawal that is due, so that nobody acts on a version that must go.
    fn control(&self) -> MutexGuard<'_, Control> {
        let mut control = self.control.lock();
        control.withdraw_marked_versions();
        control
    }
}

/// Starts the thread that withdraws a failing version when no operator is looking.
fn spawn_supervisor(parker: Parker, control: Arc<Mutex<Control>>) -> Result<OwnedThread, Error> {
    let unparker = parker.unparker().clone();
    let supervise = move || {
        parker.park_timeout(RETRY_STORE_EVERY);
        control.lock().withdraw_marked_versions();
    };
    OwnedThread::spawn("evenkeel-supervisor", supervise, move || unparker.unpark())
}

/// Starts the thread on which every hook's shadow makes its decisions.
fn spawn_shadow_runner(
    sender: LossySender<ShadowJob>,
    receiver: LossyReceiver<ShadowJob>,
) -> Result<OwnedThread, Error> {
    let run_next_job = move || {
        if let Some(job) = receiver.next(Duration::MAX) {
            job.run();
        }
    };
    OwnedThread::spawn("evenkeel-shadow", run_next_job, move || sender.wake_receiver())
}
