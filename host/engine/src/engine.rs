//! The engine's public face.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam_utils::sync::{Parker, Unparker};
use evenkeel_policy::hook::{PollerHook, ThrottleHook};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::live::LiveHook;
use crate::sandbox::Sandbox;
use crate::store::MemoryStore;
use crate::{Digest, Error, HistoryEntry, Hook, PerHook, PolicyStore, Refusal, Upload, Version};

/// Holds the active policy of each hook, and changes it on request.
///
/// The hooks never block on I/O or on a swap. Every other method may, for as long as a compile takes:
/// in async code, call them from `spawn_blocking`.
pub struct Engine {
    sandbox: Arc<Sandbox>,
    hooks: PerHook<Arc<LiveHook>>,
    control: Arc<Mutex<Control>>,
    /// One compile at a time, as its memory has no bound of its own.
    uploading: Mutex<()>,
    _supervisor: Supervisor,
}

impl Engine {
    /// An engine that starts with the built-in defaults and stores nothing.
    pub fn in_memory() -> Result<Self, Error> {
        Self::open(MemoryStore::default())
    }

    /// An engine that resumes the versions in `store`. One that no longer loads is withdrawn.
    pub fn open(store: impl PolicyStore) -> Result<Self, Error> {
        let (sandbox, parker) = (Arc::new(Sandbox::new()?), Parker::new());
        let control = Control::open(sandbox.clone(), Box::new(store), parker.unparker())?;
        let hooks = control.hooks.clone();
        let control = Arc::new(Mutex::new(control));
        let supervisor = Supervisor::spawn(parker, control.clone())?;
        Ok(Self { sandbox, hooks, control, uploading: Mutex::new(()), _supervisor: supervisor })
    }

    /// The poller hook, for a fleet view. It follows every swap.
    pub fn poller_hook(&self) -> Arc<dyn PollerHook> {
        self.hooks.poller.clone()
    }

    /// The throttle hook, for a receiver. It follows every swap.
    pub fn throttle_hook(&self) -> Arc<dyn ThrottleHook> {
        self.hooks.throttle.clone()
    }

    /// Compiles, checks, tries, stores and activates a policy, and returns an entry for each hook.
    ///
    /// Every call that begins after this returns gets the new version.
    pub fn upload(&self, upload: Upload) -> Result<Vec<HistoryEntry>, Error> {
        let _one_at_a_time = self.uploading.lock();
        let known = self.control.lock().compiled(Digest::of(&upload.component));
        let program = known.map_or_else(|| self.sandbox.compile(&upload.component).map(Arc::new), Ok)?;
        let prepare = |hook| Ok((hook, upload.prepare(&program, hook)?));
        let policies = upload.hooks(&program)?.into_iter().map(prepare).collect::<Result<_, Refusal>>()?;
        self.control().activate(&upload.component, policies)
    }

    /// Returns a hook to its previous version, with empty memory, and gives up the active one.
    pub fn rollback(&self, hook: Hook) -> Result<Version, Error> {
        self.control().roll_back(hook)
    }

    /// What runs now, and how it has fared.
    pub fn status(&self) -> Status {
        let control = self.control();
        PerHook::from_fn(|hook| {
            let live = &self.hooks[hook];
            HookStatus {
                active: control.active(hook),
                candidate: None,
                decisions: live.decisions(),
                faults: live.faults.load(Ordering::Relaxed),
                fallbacks: live.fallbacks.load(Ordering::Relaxed),
                memory_discards: control.memory_discards(hook),
                last_fault: live.last_fault.lock().as_ref().map(ToString::to_string),
            }
        })
    }

    /// The last 200 changes, oldest first.
    pub fn history(&self) -> Vec<HistoryEntry> {
        self.control().lineages.history()
    }

    /// Does not leave a due withdrawal to the supervisor, so that nobody acts on a condemned version.
    fn control(&self) -> MutexGuard<'_, Control> {
        let mut control = self.control.lock();
        control.withdraw_condemned();
        control
    }
}

/// The thread that withdraws a failing version when no operator is looking.
struct Supervisor {
    stop: Arc<AtomicBool>,
    waker: Unparker,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    fn spawn(parker: Parker, control: Arc<Mutex<Control>>) -> Result<Self, Error> {
        let (stop, waker) = (Arc::new(AtomicBool::new(false)), parker.unparker().clone());
        let stopping = stop.clone();
        let thread = thread::Builder::new().name("evenkeel-supervisor".into()).spawn(move || {
            while !stopping.load(Ordering::Acquire) {
                parker.park();
                control.lock().withdraw_condemned();
            }
        });
        Ok(Self { stop, waker, thread: Some(thread.map_err(|error| Error::Sandbox(error.to_string()))?) })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.waker.unpark();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the policy supervisor panicked");
        }
    }
}

/// The state of both hooks.
pub type Status = PerHook<HookStatus>;

/// One hook's state. Counts run from the start of the engine, across versions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookStatus {
    /// The version that answers.
    pub active: Version,
    /// A version on trial beside the active one.
    pub candidate: Option<Version>,
    /// Calls answered.
    pub decisions: u64,
    /// Calls that trapped or went past a budget.
    pub faults: u64,
    /// Calls that got the safe answer: the faults, and those during the backoff after one.
    pub fallbacks: u64,
    /// Calls in which the policy could not decode its memory.
    pub memory_discards: u64,
    /// What the newest fault was.
    pub last_fault: Option<String>,
}
