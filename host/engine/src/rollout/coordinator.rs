//! Decides which change waits for which.
//!
//! The lock on [`Control`] is held for a save, and never for a compile. A change that needs a version which is
//! not loaded lets go of the lock, loads it, and starts again. An operator's changes of versions take turns, and
//! a pause, a resume and a withdrawal go past them.

use std::sync::Arc;

use crossbeam_utils::sync::Unparker;
use parking_lot::Mutex;

use super::control::Control;
use super::draft::Urgency;
use super::loader::{Halt, Loader};
use super::published::Published;
use crate::live::{ConfiguredPolicy, LiveVersion, LossySender, ShadowJob};
use crate::sandbox::Sandbox;
use crate::{Action, Digest, Error, HistoryEntry, Origin, Pauser, PolicyStore, SharedState, Upload};

pub(crate) struct Coordinator {
    pub(crate) sandbox: Sandbox,
    pub(crate) published: Arc<Published>,
    control: Mutex<Control>,
    /// An operator's change of versions holds this from its start to its end.
    turn: Mutex<()>,
    /// Wakes the thread that calls [`Self::compile_fallbacks`].
    fallback_compiler: Unparker,
}

/// Whether the calling thread can spare the time for a compile.
#[derive(Clone, Copy, PartialEq)]
enum Compiling {
    Allowed,
    Forbidden,
}

impl Coordinator {
    pub(crate) fn open(
        sandbox: Sandbox,
        store: Box<dyn PolicyStore>,
        supervisor: &Unparker,
        fallback_compiler: Unparker,
        shadow_jobs: &LossySender<ShadowJob>,
    ) -> Result<Self, Error> {
        let control = Control::open(&sandbox, store, supervisor, shadow_jobs)?;
        let published = control.published.clone();
        Ok(Self { sandbox, published, control: Mutex::new(control), turn: Mutex::new(()), fallback_compiler })
    }

    pub(crate) fn upload(
        &self,
        upload: &Upload,
        policies: Vec<ConfiguredPolicy>,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let _turn = self.turn.lock();
        self.withdraw_marked_versions();
        self.control.lock().upload(upload, policies)
    }

    pub(crate) fn act(&self, action: &Action, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        match *action {
            Action::Pause(pauser) => {
                let _in_force = self.published.begin_pause(pauser);
                self.carry_out(|control, loader| control.act(action, origin, loader))
            }
            Action::Resume(pauser) => self.resume(pauser, origin),
            _ => {
                let _turn = self.turn.lock();
                self.withdraw_marked_versions();
                // Otherwise a rollback whose version is withdrawn during its compile would give up a second one.
                let revision = origin.revision.unwrap_or_else(|| self.published.snapshot().state.revision);
                let origin = origin.clone().revision(revision);
                self.carry_out(|control, loader| control.act(action, &origin, loader))
            }
        }
    }

    /// Takes a group's state, with those of its components that this host lacks.
    pub(crate) fn adopt(
        &self,
        shared: SharedState,
        components: &[Vec<u8>],
        replacing: u64,
    ) -> Result<(), Error> {
        let _turn = self.turn.lock();
        let own = &self.published.snapshot().state;
        let state = shared.fit_to_host(own, &self.sandbox.options)?;
        let saved =
            components.iter().try_for_each(|component| self.control.lock().library.save_copy(component));
        let adopted =
            saved.and_then(|()| self.carry_out(|control, loader| control.adopt(&state, replacing, loader)));
        if adopted.is_err() {
            self.control.lock().library.delete_unnamed_components();
        }
        adopted?;

        // A pause is an emergency brake, so no change that was made in ignorance of it may lift it.
        if let Some(pause) = own.pause_unknown_to(&state) {
            self.act(
                &Action::Pause(Pauser::Operator),
                &Origin { by: pause.by.clone(), ..Origin::default() },
            )?;
        }
        Ok(())
    }

    pub(crate) fn stored_component(&self, digest: Digest) -> std::io::Result<Vec<u8>> {
        self.control.lock().library.load_component(digest)
    }

    /// Gives up each version that keeps failing or has broken a guard. If the one to take its place has to be
    /// compiled, the version is silenced and left to [`Self::compile_fallbacks`].
    pub(crate) fn withdraw_marked_versions(&self) {
        for live in self.published.snapshot().versions.marked_for_withdrawal() {
            if live.is_silenced() || !self.withdraw(&live, Compiling::Forbidden) {
                live.silence();
                self.fallback_compiler.unpark();
            }
        }
    }

    /// Completes the withdrawals that need a compile.
    pub(crate) fn compile_fallbacks(&self) {
        for live in self.published.snapshot().versions.marked_for_withdrawal() {
            if live.is_silenced() {
                self.withdraw(&live, Compiling::Allowed);
            }
        }
    }

    /// Saves a pause or a withdrawal that the store has failed to take, if there is one.
    pub(crate) fn retry_save(&self) {
        if self.published.is_unsaved() {
            // The status has the error.
            let _ = self.control.lock().save();
        }
    }

    /// Replaces one instance that was lost to a fault and is too costly for a call to rebuild.
    /// Returns whether there was one.
    pub(crate) fn rebuild_one_instance(&self, supervisor: &Unparker) -> bool {
        self.published.snapshot().versions.all().any(|live| live.rebuild_one_instance(supervisor))
    }

    fn resume(&self, pauser: Pauser, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        let pauses_seen = self.published.pauses_begun(pauser);
        self.withdraw_marked_versions();
        self.carry_out(|control, loader| {
            if self.published.pauses_begun(pauser) != pauses_seen {
                let problem = "a pause came after this resume, and holds; resume again to lift it";
                return Err(Error::Conflict(problem.into()).into());
            }
            control.act(&Action::Resume(pauser), origin, loader)
        })
    }

    /// Repeats an attempt until it has every version that it needs.
    fn carry_out(
        &self,
        attempt: impl Fn(&mut Control, &Loader<'_>) -> Result<Vec<HistoryEntry>, Halt>,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let mut loader = Loader::new(&self.sandbox, Urgency::Deliberate);
        loop {
            let mut control = self.control.lock();
            let wanted = match attempt(&mut control, &loader) {
                Ok(entries) => return Ok(entries),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Needs(wanted)) => wanted,
            };
            let code = control.library.code(&wanted);
            drop(control);
            loader.load(&wanted, code)?;
        }
    }

    /// Returns whether the version has lost its role.
    fn withdraw(&self, live: &Arc<LiveVersion>, compiling: Compiling) -> bool {
        let mut loader = Loader::new(&self.sandbox, Urgency::Forced);
        loop {
            let mut control = self.control.lock();
            let Err(wanted) = control.withdraw(live, &loader) else { return true };
            if compiling == Compiling::Forbidden && !control.library.compiled.contains_key(&wanted.digest()) {
                return false;
            }
            let code = control.library.code(&wanted);
            drop(control);

            if let Err(error) = loader.load(&wanted, code) {
                let version = live.version.number;
                tracing::error!(hook = %wanted.hook, version, %error, "cannot complete a withdrawal");
                return false;
            }
        }
    }
}
