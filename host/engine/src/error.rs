//! Why an operation fails, why a policy is refused, and how a call goes wrong.

use std::io;

use crate::hook::wording::list_hooks;
use crate::{Budgets, Builtin, Hook, Settings, remedy};

/// Why an operation of the [`Engine`](crate::Engine) failed. Unless it says otherwise, nothing has changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy or its settings are at fault.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The hook has no earlier version.
    #[error("the {0} hook already runs its built-in default; upload a policy to change it")]
    NothingToRollBack(Hook),
    /// The change does not fit the hook as it is now.
    #[error("{0}")]
    Conflict(String),
    /// The [`PolicyStore`](crate::PolicyStore) failed.
    #[error("cannot use the stored policies: {0}; check the data directory's space and permissions")]
    Store(io::Error),
    /// The stored state is from a newer release.
    #[error(
        "the stored policies are in format {found}, and this release reads up to {supported}; upgrade Evenkeel"
    )]
    NewerFormat {
        /// The format on disk.
        found: u32,
        /// The newest that this release knows.
        supported: u32,
    },
    /// The stored state does not parse.
    #[error("the stored policy state is damaged ({0}); restore it, or remove it to start from the built-ins")]
    DamagedState(String),
    /// The machine cannot run the sandbox.
    #[error("cannot start the Wasm sandbox: {0}")]
    Sandbox(String),
    /// The pause is in force, but the [`PolicyStore`](crate::PolicyStore) failed. The save is tried again.
    #[error(
        "Paused, but not saved: {0}. A restart would lift the pause; \
         check the data directory's space and permissions"
    )]
    PauseNotSaved(io::Error),
}

const BUILD: &str = "build it with `evenkeel policy build`";

/// Why a policy was not accepted. Each message ends with the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The component is over the size limit.
    #[error(
        "the policy has {size} bytes, over the limit of {limit} bytes; build it for release, without debug information"
    )]
    TooLarge {
        /// The component's size in bytes.
        size: u64,
        /// The limit in bytes.
        limit: usize,
    },
    /// The host has trusted keys, and none of them signed it.
    #[error(
        "the component is not signed by a key that this host trusts, or was altered since; {}",
        remedy::NOT_SIGNED
    )]
    NotSigned,
    /// Compiling the component ran out of time or memory.
    #[error("compiling the component {0}; make it smaller, or raise that limit under `policies`")]
    TooCostly(String),
    /// The stage, the guards and the scope do not go together.
    #[error("{0}")]
    BadRollout(&'static str),
    /// The canary would rule no fleet or stream.
    #[error("{0}")]
    EmptyCanary(String),
    /// The bytes are not WebAssembly.
    #[error("the file is not WebAssembly; give the `.wasm` file that `evenkeel policy build` writes")]
    NotWasm,
    /// The bytes are a core module, and not a component.
    #[error("the file is a core Wasm module and not a component; {BUILD}, which wraps it")]
    CoreModule,
    /// The component does not validate.
    #[error("the component is not valid ({0}); it may be cut short, so copy it again or {BUILD}")]
    Invalid(String),
    /// The component exports no hook.
    #[error(
        "the component exports neither {} (it exports {exports}); call {}, or target the world {}",
        list_hooks("nor", |hook| format!("`{}/{hook}`", hook.wit_package())),
        list_hooks("or", |hook| format!("`export_{hook}!`")),
        list_hooks("or", |hook| format!("`{hook}-policy`"))
    )]
    #[non_exhaustive]
    WrongWorld {
        /// The names that it does export.
        exports: String,
    },
    /// The component is for another major version of the WIT.
    #[error(
        "the component uses `{found}`, and this host supports {}; \
         rebuild it against this release's WIT, or upgrade the host",
        list_hooks("and", |hook| format!("{}@1", hook.wit_package()))
    )]
    #[non_exhaustive]
    WrongVersion {
        /// The interface, with its version.
        found: String,
    },
    /// The component's types are not those of the WIT.
    #[error(
        "the component does not fit {packages} ({0}); rebuild it against this release's WIT",
        packages = list_hooks("or", |hook| format!("{}@1.0.0", hook.wit_package()))
    )]
    WrongTypes(String),
    /// The component has this import, which the host does not offer.
    #[error(
        "the component imports `{0}`, and a policy may import only {allowed}; \
         {BUILD}, or have your toolchain stub out WASI",
        allowed = list_hooks("and", |hook| format!("`{}/host`", hook.wit_package()))
    )]
    ForbiddenImport(String),
    /// The component lacks the hook that the upload names.
    #[error("the component has no {0} hook; name the hook that it exports, or none")]
    HookNotExported(Hook),
    /// The policy's name or its memory layout is unfit.
    #[error("the policy's {0} must be 1 to 64 bytes with no control character; change it and rebuild")]
    BadDescription(&'static str),
    /// The settings are neither TOML nor JSON.
    #[error("cannot read the settings: {0}\nwrite them as a TOML table or a JSON object")]
    UnreadableSettings(String),
    /// The settings are too long, or nest too deep.
    #[error(
        "the settings are over the limit of {} bytes as JSON, or more than {} deep; make them smaller",
        Settings::MAX_BYTES,
        Settings::MAX_DEPTH
    )]
    SettingsTooLarge,
    /// The policy refuses its settings.
    #[error("`{policy}` refuses the settings: {reason}; correct them and try again")]
    #[non_exhaustive]
    BadSettings {
        /// The policy's name.
        policy: String,
        /// The reason, in the policy's own words.
        reason: String,
    },
    /// The upload asks for more than the host allows.
    #[error("a budget of {asked} {what} is over the limit of {limit}; ask for less, or raise `{setting}`")]
    #[non_exhaustive]
    BudgetTooLarge {
        /// The budget, with its unit.
        what: &'static str,
        /// The amount that the upload asks for, in that unit.
        asked: u64,
        /// The most that the host allows, in that unit.
        limit: u64,
        /// The key that holds the limit.
        setting: &'static str,
    },
    /// The policy faulted at its start or in its trial.
    #[error("the {hook} policy failed {stage}: it {fault}; {}", fault.remedy())]
    #[non_exhaustive]
    Faulted {
        /// The hook that was tried.
        hook: Hook,
        /// When the fault came, in words.
        stage: &'static str,
        /// What went wrong.
        fault: Fault,
    },
    /// The policy passes its trial only with larger budgets.
    #[error(
        "the {hook} policy {fault}. Its trial needs {} fuel and {} MiB, so raise its {} budget, with room to spare",
        needs.fuel,
        needs.memory_bytes.div_ceil(1 << 20),
        fault.exceeded_budget()
    )]
    #[non_exhaustive]
    OverBudget {
        /// The hook that was tried.
        hook: Hook,
        /// What happened under the budgets that were asked for.
        fault: Fault,
        /// The most that a trial call used.
        needs: Budgets,
    },
    /// The policy's answers depend on earlier calls.
    #[error(
        "the {0} policy gave two answers to one question; \
         keep state in the memory that the host passes in, and not in globals"
    )]
    Impure(Hook),
    /// No built-in has this name.
    #[error("there is no built-in `{0}`; the built-ins are {names}", names = builtin_names())]
    UnknownBuiltin(String),
    /// The system gave the host no memory for an instance. The policy is not at fault.
    #[error("{0}")]
    NoRoom(String),
}

fn builtin_names() -> String {
    Builtin::ALL.iter().map(|builtin| builtin.name()).collect::<Vec<_>>().join(", ")
}

/// How a call of a policy went wrong.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The call ran too long.
    #[error("used up its {budget} fuel")]
    OutOfFuel {
        /// The fuel that one call may use.
        budget: u64,
    },
    /// The policy's memory grew too large.
    #[error("needed {needed} bytes of memory and has {budget}")]
    OutOfMemory {
        /// The bytes that the policy asked for in all.
        needed: u64,
        /// The bytes that it may have.
        budget: u64,
    },
    /// The call recursed too deep.
    #[error("overflowed its stack")]
    StackOverflow,
    /// The policy trapped. The text ends with its last log line, which holds the message of a Rust panic.
    #[error("trapped ({0})")]
    Trap(String),
    /// The policy returned too much or a malformed value, or misused an import.
    #[error("broke the contract ({0})")]
    Contract(String),
}

impl Fault {
    fn exceeded_budget(&self) -> &'static str {
        if matches!(self, Self::OutOfFuel { .. }) { "fuel" } else { "memory" }
    }

    fn remedy(&self) -> &'static str {
        match self {
            Self::OutOfFuel { .. } => "look for an endless loop, or raise its fuel budget",
            Self::OutOfMemory { .. } => "allocate less, or raise its memory budget",
            Self::StackOverflow => "look for unbounded recursion",
            Self::Trap(_) | Self::Contract(_) => "fix it and rebuild",
        }
    }
}
