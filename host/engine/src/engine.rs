//! The engine's public face.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::sync::Parker;
use evenkeel_policy::Pattern;
use parking_lot::Mutex;

use crate::hook::exchange::ExplainFilter;
use crate::live::{LiveHook, LossyReceiver, LossySender, ShadowJob, lossy_channel};
use crate::recording::Recorder;
use crate::rollout::coordinator::Coordinator;
use crate::rollout::published::Published;
use crate::rollout::store::MemoryStore;
use crate::sandbox::{Program, Sandbox};
use crate::thread::OwnedThread;
use crate::{
    Action, BindingScope, Digest, Error, Explanation, HistoryEntry, Hook, Options, Origin, PolicyStore,
    Settings, SharedState, Status, Upload, Version,
};

/// How often a save or a withdrawal that has failed is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(5);

/// Holds the versions of each hook, and changes their roles on request.
///
/// The hooks never block on I/O or on a swap. A change of versions may block for as long as a compile takes.
/// A read, a pause and a resume never wait for a compile, but may for the store. In async code, call all of
/// these from `spawn_blocking`.
pub struct Engine {
    coordinator: Arc<Coordinator>,
    /// This lock allows one upload to compile at a time, as each can take much memory.
    uploading: Mutex<()>,
    attaching_recorder: Mutex<()>,
    supervisor: OwnedThread,
    fallback_compiler: OwnedThread,
    shadow_runner: OwnedThread,
}

impl Engine {
    /// An engine that starts with the built-in defaults and stores nothing.
    pub fn in_memory() -> Result<Self, Error> {
        Self::open(MemoryStore::default(), Options::default())
    }

    /// An engine that resumes the versions in `store`. One that is damaged is withdrawn.
    pub fn open(store: impl PolicyStore, options: Options) -> Result<Self, Error> {
        let sandbox = Sandbox::new(options)?;
        sandbox.delete_partial_code();

        let supervisor = Parker::new();
        let fallback_compiler = Parker::new();
        let (job_sender, job_receiver) = lossy_channel();
        let coordinator = Arc::new(Coordinator::open(
            sandbox,
            Box::new(store),
            supervisor.unparker(),
            fallback_compiler.unparker().clone(),
            &job_sender,
        )?);

        Ok(Self {
            supervisor: spawn_supervisor(supervisor, coordinator.clone())?,
            fallback_compiler: spawn_fallback_compiler(fallback_compiler, coordinator.clone())?,
            shadow_runner: spawn_shadow_runner(job_sender, job_receiver)?,
            coordinator,
            uploading: Mutex::new(()),
            attaching_recorder: Mutex::new(()),
        })
    }

    /// Describes the death of one of the engine's threads, if one has died.
    #[doc(hidden)]
    pub fn failure(&self) -> Option<String> {
        [&self.supervisor, &self.fallback_compiler, &self.shadow_runner]
            .into_iter()
            .find_map(OwnedThread::failure)
    }

    /// Compiles, checks, tries, stores and starts a policy, and returns what changed.
    ///
    /// Every call that begins after this returns goes by the new version.
    pub fn upload(&self, mut upload: Upload) -> Result<Vec<HistoryEntry>, Error> {
        upload.check()?;
        let _one_at_a_time = self.uploading.lock();
        let sandbox = &self.coordinator.sandbox;
        let program = self.program_for(&mut upload)?;
        let hooks = upload.hooks(&program)?;
        upload.check_guards(&hooks)?;

        let mut policies = Vec::new();
        for hook in hooks {
            policies.push(upload.prepare(&program, hook, &sandbox.options)?.policy);
        }

        let uploaded = self.coordinator.upload(&upload, policies);
        // The disk may be full, and the code of a component that was not stored would only keep it so.
        if matches!(uploaded, Err(Error::Store(_))) && self.compiled(program.digest).is_none() {
            sandbox.delete_cached_code(program.digest);
        }
        uploaded
    }

    /// Makes a change that needs no upload, and returns what changed.
    ///
    /// A pause takes effect even if the store fails, and the error is then [`Error::PauseNotSaved`].
    pub fn act(&self, action: Action, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        self.coordinator.act(&action, origin)
    }

    /// Does [`Action::RollBack`] on the default binding, and returns the version that is then active.
    pub fn rollback(&self, hook: Hook) -> Result<Version, Error> {
        let scope = BindingScope::default();
        let entries = self.act(Action::RollBack(hook, scope.clone()), &Origin::default())?;
        // The candidate that was dropped may have had a scope of its own.
        Ok(match entries.into_iter().rfind(|entry| entry.hook == hook && entry.scope == scope) {
            Some(entry) => entry.active,
            None => self.published().snapshot().active(hook, &scope).version.clone(),
        })
    }

    /// What runs now, and how it has fared.
    pub fn status(&self) -> Status {
        self.published().status()
    }

    /// The last 200 changes, oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.published().snapshot().state.history.iter().cloned().collect()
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
        for bound in Hook::ALL.into_iter().flat_map(|hook| self.live_hook(hook).bound_hooks()) {
            found.extend(bound.explain(&filter, limit));
            found.sort_by_key(|explanation| explanation.age_ms);
            found.truncate(limit);
        }
        found
    }

    /// Starts to copy the hook's decisions. A hook has one recorder at a time.
    pub fn record(&self, hook: Hook) -> Result<Recorder, Error> {
        let _one_at_a_time = self.attaching_recorder.lock();
        Recorder::attach(self.live_hook(hook))
    }

    /// The component of a version that runs.
    pub fn component(&self, digest: Digest) -> Option<Vec<u8>> {
        Some(self.compiled(digest)?.component.to_vec())
    }

    /// Whether this component, or these settings of it, were withdrawn or rolled back and not uploaded since.
    /// Whatever uploads by itself must ask first.
    pub fn has_given_up(&self, hook: Hook, digest: Digest, settings: &Settings) -> bool {
        self.published().snapshot().state.hooks[hook].has_given_up(digest, settings)
    }

    /// Calls `wake` after each swap, pause or withdrawal of the hook, in place of any earlier watcher. It runs under
    /// the engine's lock, so it must only signal.
    #[doc(hidden)]
    pub fn watch(&self, hook: Hook, wake: impl Fn() + Send + 'static) {
        *self.live_hook(hook).watcher.lock() = Some(Box::new(wake));
    }

    /// The number of changes so far. It takes no lock.
    #[doc(hidden)]
    pub fn revision(&self) -> u64 {
        self.coordinator.published.snapshot().state.revision
    }

    /// The state, for the other members of a group.
    #[doc(hidden)]
    pub fn shared_state(&self) -> SharedState {
        SharedState(self.published().snapshot().state.clone())
    }

    /// Reads a component that the state names.
    #[doc(hidden)]
    pub fn stored_component(&self, digest: Digest) -> std::io::Result<Vec<u8>> {
        self.coordinator.stored_component(digest)
    }

    /// Replaces the state at revision `replacing` with a group's. `components` are those that this host lacks.
    #[doc(hidden)]
    pub fn adopt(&self, state: SharedState, components: &[Vec<u8>], replacing: u64) -> Result<(), Error> {
        self.coordinator.adopt(state, components, replacing)
    }

    pub(crate) fn live_hook(&self, hook: Hook) -> Arc<LiveHook> {
        self.coordinator.published.hooks[hook].clone()
    }

    /// Compiles the upload's component. An upload with none gets that of the active version, and its terms.
    fn program_for(&self, upload: &mut Upload) -> Result<Arc<Program>, Error> {
        let Some(component) = &upload.component else {
            let snapshot = self.published().snapshot();
            let active = snapshot.active(upload.hook.unwrap_or(Hook::IMPLIED), &upload.scope);
            upload.inherit_from(&active.version);
            // Otherwise a version that is withdrawn meanwhile would come back.
            upload.origin.revision.get_or_insert(snapshot.state.revision);
            return Ok(active.policy.program.clone());
        };

        let sandbox = &self.coordinator.sandbox;
        sandbox.admit(component)?;
        let digest = Digest::of(component);
        match self.compiled(digest) {
            Some(program) => Ok(program),
            None => Ok(Arc::new(sandbox.compile(component, digest)?)),
        }
    }

    fn compiled(&self, digest: Digest) -> Option<Arc<Program>> {
        self.coordinator.published.snapshot().compiled.get(&digest).cloned()
    }

    /// First makes any withdrawal that is due and needs no compile, so that nobody acts on a version that must go.
    fn published(&self) -> &Published {
        self.coordinator.withdraw_marked_versions();
        &self.coordinator.published
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.coordinator.retry_save();
    }
}

/// Starts the thread that withdraws failing versions, repeats failed saves, and rebuilds costly instances.
fn spawn_supervisor(parker: Parker, coordinator: Arc<Coordinator>) -> Result<OwnedThread, Error> {
    let unparker = parker.unparker().clone();
    let supervise = move || {
        parker.park_timeout(RETRY_EVERY);
        coordinator.withdraw_marked_versions();
        // One instance is rebuilt in a round, so that a withdrawal waits for no more than one.
        if coordinator.rebuild_one_instance(parker.unparker()) {
            parker.unparker().unpark();
        }
        coordinator.retry_save();
    };
    OwnedThread::spawn("evenkeel-supervisor", supervise, move || unparker.unpark())
}

/// Starts the thread that compiles what takes a withdrawn version's place, so that the supervisor never has to.
fn spawn_fallback_compiler(parker: Parker, coordinator: Arc<Coordinator>) -> Result<OwnedThread, Error> {
    let unparker = parker.unparker().clone();
    let compile = move || {
        parker.park_timeout(RETRY_EVERY);
        coordinator.compile_fallbacks();
    };
    OwnedThread::spawn("evenkeel-fallback", compile, move || unparker.unpark())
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
