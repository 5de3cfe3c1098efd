//! The commands and flags that are about policies.

use std::num::ParseFloatError;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use evenkeel::engine::{Budgets, Builtin, Digest, Hook};

use super::Server;
use crate::hooks;

#[derive(Subcommand)]
pub(crate) enum Policy {
    /// Start a policy project that builds and passes its tests
    New {
        /// A new or empty directory, which also names the policy
        dir: PathBuf,
        #[arg(long, help = hook_names())]
        hook: Hook,
        /// The language
        #[arg(long, default_value = "rust")]
        lang: Language,
        /// Wrap this built-in, in Rust
        #[arg(long, value_name = "builtin:NAME")]
        from: Option<String>,
    },
    /// Compile a policy project into a Wasm component
    Build {
        /// The project
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Where to write the component [default: the project's name and .wasm, in its directory]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Settings for its trial, in TOML or JSON. They are not stored in the component
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
        #[command(flatten)]
        budget: Budget,
    },
    /// Put a policy through the checks of an upload, with no server
    Inspect(Candidate),
    /// Make a key pair for signing
    Keygen {
        /// Where to write the secret key. The public one gets .pub added
        key: PathBuf,
    },
    /// Add a signature to a component
    Sign {
        /// A .wasm component
        component: PathBuf,
        /// The secret key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Where to write the signed component [default: over the unsigned one]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check a policy, and make it the active one or a candidate
    Upload {
        #[command(flatten)]
        candidate: Candidate,
        #[command(flatten)]
        rollout: Rollout,
    },
    /// Give the active policy other settings or budgets, as a new version
    Configure {
        #[arg(long, help = hook_names())]
        hook: Hook,
        /// All of its settings, in TOML or JSON
        #[arg(long, value_name = "FILE", required_unless_present_any = ["fuel", "memory_mib"])]
        settings: Option<PathBuf>,
        #[command(flatten)]
        budget: Budget,
        #[command(flatten)]
        rollout: Rollout,
    },
    /// Show the active policies, the candidates and their faults
    Status(Server),
    /// Show every change of version
    History(Server),
    /// Show which token changed what
    Audit(Server),
    /// Show recent decisions about a worker or a namespace
    Explain {
        /// A worker's identity, or a pattern
        #[arg(long, short)]
        worker: Option<String>,
        /// A namespace, or a pattern
        #[arg(long, short)]
        namespace: Option<String>,
        /// Show at most this many
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        #[command(flatten)]
        server: Server,
    },
    /// Turn a shadow into a canary, or change a canary's share. It keeps its settings, and its guards unless any is given
    Canary {
        /// The share of the fleets, streams or tenants that it is to rule
        #[arg(value_parser = parse_percent)]
        percent: f64,
        #[command(flatten)]
        of: OfHook,
        #[command(flatten)]
        guards: GuardFlags,
    },
    /// Make a hook's candidate the active version of its binding, or of a narrower one
    Promote {
        #[command(flatten)]
        of: OfHook,
        #[command(flatten)]
        patterns: Patterns,
    },
    /// Give up a hook's candidate, or return it to its previous version
    Rollback {
        #[command(flatten)]
        of: OfHook,
        #[command(flatten)]
        patterns: Patterns,
    },
    /// Let a followed file take up a component that was withdrawn or rolled back
    Unbar {
        /// Its digest, as `policy status` lists it [default: all of the hook's]
        #[arg(value_parser = |text: &str| Digest::try_from(text.to_owned()))]
        digest: Option<Digest>,
        #[command(flatten)]
        of: OfHook,
    },
    /// End a binding, so that its fleets follow the next that fits
    #[command(group(clap::ArgGroup::new("binding").args(["namespace", "queue"]).required(true).multiple(true)))]
    Unbind {
        #[arg(long, help = format!("{} [default: every hook that has the binding]", hook_names()))]
        hook: Option<Hook>,
        #[command(flatten)]
        patterns: Patterns,
        #[command(flatten)]
        server: Server,
    },
    #[command(about = format!("Force stock behaviour on {}, until `resume`", hooks::ALL_IN_WORDS))]
    Pause(Server),
    /// Let the policies decide again
    Resume(Server),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Language {
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
}

#[derive(clap::Args)]
pub(crate) struct OfHook {
    #[arg(long, help = hook_names())]
    pub(crate) hook: Hook,
    /// Refuse if the hook has changed since this revision of `policy status`
    #[arg(long, value_name = "REVISION")]
    pub(crate) if_revision: Option<u64>,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(clap::Args)]
pub(crate) struct Candidate {
    #[arg(help = format!("A .wasm component, `oci://REFERENCE`, or {}", builtin_names()))]
    pub(crate) policy: PathBuf,
    #[arg(long, help = format!("{} [default: every hook that the policy exports]", hook_names()))]
    pub(crate) hook: Option<Hook>,
    /// The policy's settings, in TOML or JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) settings: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) budget: Budget,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Budget {
    #[arg(long, help = format!("Fuel for each call [default: {}]", default_fuels()))]
    pub(crate) fuel: Option<u64>,
    /// Memory for each instance [default: 32]
    #[arg(long, value_name = "MIB")]
    pub(crate) memory_mib: Option<u32>,
}

#[derive(Clone, clap::Args)]
pub(crate) struct Patterns {
    /// The binding of the namespaces that fit this pattern
    #[arg(long, value_name = "PATTERN")]
    pub(crate) namespace: Option<String>,
    /// The binding of the task queues that fit this pattern
    #[arg(long, value_name = "PATTERN")]
    pub(crate) queue: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Rollout {
    /// First simulate it beside the active policy, and refuse it if it is clearly worse. A scenario needs the `=` [default: the shipped ones]
    #[arg(long, value_name = "SCENARIO", num_args = 0..=1, action = clap::ArgAction::Append, require_equals = true, default_missing_value = "shipped")]
    pub(crate) check: Vec<PathBuf>,
    /// Run it beside the active policy, where it changes nothing
    #[arg(long, conflicts_with = "canary")]
    pub(crate) shadow: bool,
    /// Let it rule this share of the fleets, streams or tenants
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub(crate) canary: Option<f64>,
    #[command(flatten)]
    pub(crate) guards: GuardFlags,
    #[command(flatten)]
    pub(crate) patterns: Patterns,
    /// Refuse if the hook has changed since this revision [default: that at the start of this command]
    #[arg(long, value_name = "REVISION")]
    pub(crate) if_revision: Option<u64>,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(Default, PartialEq, clap::Args)]
pub(crate) struct GuardFlags {
    /// Withdraw the candidate after more faults than this [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub(crate) max_faults: Option<u64>,
    /// Withdraw the canary if a fleet's largest pool grows to over this many times its smallest
    #[arg(long, value_name = "RATIO")]
    pub(crate) max_imbalance: Option<f64>,
    /// Withdraw the canary if a fleet's tasks come to wait longer than this
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) max_wait: Option<Duration>,
    /// Withdraw the canary if a stream's median namespace comes to lag more than this
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) max_lag: Option<Duration>,
    /// Withdraw an admission canary that refuses this share of its calls more than the active version [default: 0.5]
    #[arg(long, value_name = "SHARE")]
    pub(crate) max_refusals: Option<f64>,
}

#[derive(clap::Args)]
pub(crate) struct Simulate {
    /// Scenario files, directories of them, or names of shipped ones [default: every shipped one that fits]
    #[arg(value_name = "SCENARIO")]
    pub(crate) scenarios: Vec<PathBuf>,
    /// A .wasm component, `oci://REFERENCE` or builtin:NAME; repeat it to compare [default: the built-in defaults]
    #[arg(long)]
    pub(crate) policy: Vec<PathBuf>,
    /// Settings in TOML or JSON, for each policy that takes them
    #[arg(long, value_name = "FILE")]
    pub(crate) settings: Option<PathBuf>,
    /// How many runs of each
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(crate) seeds: u32,
    /// The seed of the first run
    #[arg(long, value_name = "SEED", default_value_t = 1)]
    pub(crate) first_seed: u32,
    /// Write a page of plots
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// Turn off the host's bound on how far a policy may depart from the server's suggestions
    #[arg(long)]
    pub(crate) no_guard: bool,
    #[command(flatten)]
    pub(crate) budget: Budget,
}

#[derive(clap::Args)]
pub(crate) struct Record {
    #[arg(long, help = hook_names())]
    pub(crate) hook: Hook,
    /// How long to record
    #[arg(long, value_name = "N")]
    pub(crate) seconds: u64,
    /// Where to write the recording
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: PathBuf,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(clap::Args)]
pub(crate) struct Replay {
    /// A recording
    pub(crate) file: PathBuf,
    /// A .wasm component, `oci://REFERENCE` or builtin:NAME [default: the recorded policy]
    #[arg(long)]
    pub(crate) policy: Option<PathBuf>,
    /// Other settings, in TOML or JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) settings: Option<PathBuf>,
    /// Print the decision with this number as a Rust test, and replay nothing
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["policy", "settings"])]
    pub(crate) export: Option<u64>,
    #[command(flatten)]
    pub(crate) budget: Budget,
}

fn parse_percent(text: &str) -> Result<f64, ParseFloatError> {
    text.trim_end_matches('%').parse()
}

fn hook_names() -> String {
    one_of(&Hook::ALL.map(|hook| hook.to_string()))
}

fn builtin_names() -> String {
    one_of(&Vec::from_iter(Builtin::ALL.iter().map(|builtin| format!("builtin:{}", builtin.name()))))
}

fn default_fuels() -> String {
    Hook::ALL.map(|hook| format!("{} for {hook}", Budgets::default_for(hook).fuel)).join(", ")
}

/// Joins choices as "a, b or c".
fn one_of(choices: &[String]) -> String {
    match choices {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => choices.concat(),
    }
}
