//! Every command and flag. The doc comments here are the text of `--help`.

mod hint;
mod policy;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

pub(crate) use hint::with_hint;
pub(crate) use policy::{
    Budget, Candidate, GuardFlags, Language, OfHook, Patterns, Policy, Record, Replay, Rollout, Simulate,
};

pub(crate) const DEFAULT_ADMIN: &str = "127.0.0.1:7280";

/// A WebAssembly policy engine and gateway for Temporal.
///
/// Exit status: 0 success, 1 the policy or the check failed, 2 the command could not run.
#[derive(Parser)]
#[command(name = "evenkeel", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Watch hot-swapped policies avoid a slow worker, level skewed ones and isolate a flood
    Demo(Demo),
    /// Serve Temporal workers, by itself or as a gateway to a cluster, or relay replication
    Serve(Serve),
    /// Show the workers' loads and how level they are, on a running host or on a Temporal cluster
    Fleet(Fleet),
    /// Rank the tenants of a running host by their calls, with their refusals and their tasks' wait
    Tenants(Tenants),
    /// Take a worker out of service, or put it back
    #[command(subcommand)]
    Worker(Worker),
    /// Write, check, upload and roll out policies
    #[command(subcommand)]
    Policy(Policy),
    /// Run policies against modelled workers and traffic, on virtual time
    Simulate(Simulate),
    /// Capture a running host's decisions in a file
    Record(Record),
    /// Put recorded decisions to a policy again
    Replay(Replay),
    /// Look at the embedded matcher of a running host, or switch its fairness
    #[command(subcommand)]
    Matcher(Matcher),
    /// Look at the replication streams of a running host or relay
    #[command(subcommand)]
    Replication(Replication),
    /// List, retry or purge the replication tasks that a running host has set aside
    #[command(subcommand)]
    Dlq(Dlq),
    /// Read the tasks that a host on this machine has received, whether or not it runs
    Journal(Journal),
    /// Check the settings of `serve`
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// What a host runs to compile an upload
    #[command(hide = true)]
    Compiler,
}

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Read the settings as `serve` would, and start nothing
    Check(Serve),
}

#[derive(clap::Args)]
pub(crate) struct Demo {
    /// Open the dashboard, and keep everything running until Ctrl-C
    #[arg(long)]
    pub(crate) stay: bool,
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Override one setting, such as matcher.idle_timeout=90s. So does EVENKEEL__MATCHER__IDLE_TIMEOUT=90s
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Fleet {
    /// Refresh until Ctrl-C
    #[arg(long)]
    pub(crate) watch: bool,
    /// Ask this Temporal frontend, and not a running host. gateway.tls applies, and TEMPORAL_API_KEY, which turns TLS on
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) upstream: Option<String>,
    /// Only this namespace; may be repeated
    #[arg(long, short)]
    pub(crate) namespace: Vec<String>,
    #[command(flatten)]
    pub(crate) settings: Settings,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(clap::Args)]
pub(crate) struct Tenants {
    /// What to rank them by
    #[arg(long, value_enum, default_value_t = TenantOrder::Calls)]
    pub(crate) by: TenantOrder,
    /// Show at most this many
    #[arg(long, default_value_t = 20)]
    pub(crate) limit: usize,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum TenantOrder {
    Calls,
    Refusals,
    Wait,
}

#[derive(clap::Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    pub(crate) settings: Settings,
    /// Where policies, tasks, the journal and the token are kept [default: evenkeel in the user's data directory]
    #[arg(long, value_name = "DIR", env = "EVENKEEL_DATA_DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Where workers and clients connect, or the target of a relay [default: 127.0.0.1:7233]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) listen: Option<String>,
    /// Where health, metrics and the admin API are served [default: 127.0.0.1:7280]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) admin: Option<String>,
    /// Be a gateway to this Temporal frontend; may be repeated, or a list with commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    pub(crate) upstream: Vec<String>,
    /// Show the fleets, and ask no policy about them or about clients' calls
    #[arg(long)]
    pub(crate) observe: bool,
    /// Receive replication streams from this Temporal frontend
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) replicate_from: Option<String>,
    /// Relay replication from this Temporal frontend to the cluster that connects to --listen
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) relay_from: Option<String>,
    /// Act as one with the other gateways that use this Valkey or Redis server
    #[arg(long, value_name = "redis://HOST:PORT")]
    pub(crate) group: Option<String>,
    /// Keep the policies as this file says
    #[arg(long, value_name = "FILE")]
    pub(crate) follow: Option<PathBuf>,
    /// Allow an admin address other than loopback with no TLS
    #[arg(long)]
    pub(crate) insecure_admin: bool,
}

#[derive(Subcommand)]
pub(crate) enum Worker {
    /// Give a worker no new task of any kind, and let it finish those that it has
    Drain {
        /// The worker's own name for itself, as in `evenkeel fleet`
        identity: String,
        /// Return once it has no poll at Temporal and no task in flight, which can take a minute or more
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Let a drained worker have tasks again
    Resume {
        /// The identity that was drained
        identity: String,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Subcommand)]
pub(crate) enum Matcher {
    /// Show what is loaded, and how many partitions are migrating
    Status(Server),
    /// Migrate every queue to or from fairness, until the next restart
    Fairness {
        /// on or off
        #[arg(
            value_name = "on|off",
            action = clap::ArgAction::Set,
            value_parser = clap::builder::BoolishValueParser::new(),
            hide_possible_values = true
        )]
        is_on: bool,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Subcommand)]
pub(crate) enum Replication {
    /// Show each stream and lane, its lag and backlog, and what holds it back
    Status(Server),
}

#[derive(Subcommand)]
pub(crate) enum Dlq {
    /// Show the dead letters, oldest first
    List {
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        server: Server,
    },
    /// Apply dead letters again. Those that succeed leave the queue
    Retry(Letters),
    /// Delete dead letters for good
    Purge(Letters),
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("choice").required(true)))]
pub(crate) struct Letters {
    /// As in `dlq list`
    #[arg(group = "choice", value_name = "NUMBER")]
    pub(crate) numbers: Vec<i64>,
    /// All of this namespace, by id or name
    #[arg(long, short, group = "choice")]
    pub(crate) namespace: Option<String>,
    /// Every one
    #[arg(long, group = "choice")]
    all: bool,
    #[command(flatten)]
    pub(crate) server: Server,
}

#[derive(clap::Args)]
pub(crate) struct Journal {
    /// The host's data directory
    #[arg(long, value_name = "DIR", env = "EVENKEEL_DATA_DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Only the namespace with this id
    #[arg(long, short, value_name = "ID")]
    pub(crate) namespace: Option<String>,
    #[command(flatten)]
    pub(crate) page: Page,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Page {
    /// Start after the entry with this number
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    pub(crate) after: i64,
    /// Show at most this many
    #[arg(long, default_value_t = 100)]
    pub(crate) limit: usize,
}

/// How to reach a running host.
#[derive(clap::Args)]
pub(crate) struct Server {
    /// The host's admin address; with TLS, `https://HOST:PORT`
    #[arg(long, value_name = "HOST:PORT", env = "EVENKEEL_ADMIN", default_value = DEFAULT_ADMIN)]
    pub(crate) admin: String,
    /// The CA of the admin port's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "EVENKEEL_ADMIN_CA")]
    pub(crate) admin_ca: Option<PathBuf>,
    /// A client certificate, for an admin port that needs one
    #[arg(long, value_name = "FILE", env = "EVENKEEL_ADMIN_CERT", requires = "admin_key")]
    pub(crate) admin_cert: Option<PathBuf>,
    /// The private key of --admin-cert
    #[arg(long, value_name = "FILE", env = "EVENKEEL_ADMIN_KEY", requires = "admin_cert")]
    pub(crate) admin_key: Option<PathBuf>,
    /// A local host's data directory, for its token if EVENKEEL_TOKEN is not set
    #[arg(long, value_name = "DIR", env = "EVENKEEL_DATA_DIR")]
    pub(crate) data_dir: Option<PathBuf>,
}
