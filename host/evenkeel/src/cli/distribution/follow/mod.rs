//! Keeping a host's policies as a file says, so that many hosts agree with no coordinator.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use evenkeel::engine::{
    Action, Budgets, Builtin, Digest, Engine, Error, Hook, Origin, Pauser, Refusal, Scope, Settings, Upload,
};
use evenkeel::metrics::{Metric, Report, Sink};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::args::Budget;
use crate::distribution::source::Source;
use crate::support::output::with_suggestion;
use crate::support::text_file;

/// The file is cheap to read, and may hold a pause.
const READ_EVERY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    paused: Option<bool>,
    #[serde(default)]
    policy: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    hook: Hook,
    source: PathBuf,
    namespace: Option<String>,
    queue: Option<String>,
    #[serde(default)]
    settings: Settings,
    fuel: Option<u64>,
    memory_mib: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wanted {
    hook: Hook,
    scope: Scope,
    source: Source,
    settings: Settings,
    fuel: Option<u64>,
    memory_bytes: Option<u64>,
}

/// Returns whether the file asks for a pause, and its policies. A mistake in those does not hold up a pause.
pub(crate) fn read(path: &Path) -> anyhow::Result<(bool, anyhow::Result<Vec<Wanted>>)> {
    let (text, place) = (text_file::read(path)?, || format!("in {}", path.display()));
    let table: toml::Table = text.parse().with_context(place)?;
    // As when it has been truncated and not yet written.
    ensure!(
        !table.is_empty(),
        "{} is empty; for the built-in defaults, write `paused = false`",
        path.display()
    );
    let file = toml::from_str::<File>(&text).with_context(place);
    if file.is_err() && table.get("paused") == Some(&true.into()) {
        return Ok((true, file.map(|_| Vec::new())));
    }
    let File { paused, policy } = file?;
    Ok((paused == Some(true), wanted(path.parent().unwrap_or(path), policy).with_context(place)))
}

fn wanted(directory: &Path, entries: Vec<Entry>) -> anyhow::Result<Vec<Wanted>> {
    let mut all = Vec::<Wanted>::new();
    for Entry { hook, source, namespace, queue, settings, fuel, memory_mib } in entries {
        let source = match Source::parse(&source)? {
            Source::File(path) => Source::File(directory.join(path)),
            other => other,
        };
        let scope = Scope::new(namespace, queue);
        ensure!(
            scope.is_default() || hook == Hook::Poller,
            "only a poller policy has a `namespace` or a `queue`; remove them"
        );
        ensure!(
            !all.iter().any(|other| (other.hook, &other.scope) == (hook, &scope)),
            "two {hook} policies are for {scope}; remove one"
        );
        all.push(Wanted {
            hook,
            scope,
            source,
            settings,
            fuel,
            memory_bytes: Budget { fuel, memory_mib }.memory_bytes(),
        });
    }
    for hook in Hook::ALL {
        if !all.iter().any(|wanted| wanted.hook == hook && wanted.scope.is_default()) {
            let source = Source::Builtin(Builtin::default_for(hook));
            all.push(Wanted {
                hook,
                scope: Scope::default(),
                source,
                settings: Settings::default(),
                fuel: None,
                memory_bytes: None,
            });
        }
    }
    Ok(all)
}

pub(crate) struct Follower {
    path: PathBuf,
    /// How often tags and component files are looked at again.
    interval: Duration,
    is_file_good: AtomicBool,
    is_converged: AtomicBool,
}

static IN_SYNC: Metric =
    Metric::gauge("evenkeel_follow_in_sync", "1 while the policies are as the followed file says.", &[]);

impl Report for Follower {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(
            &IN_SYNC,
            &[],
            u8::from(self.is_file_good.load(Relaxed) && self.is_converged.load(Relaxed)).into(),
        );
    }
}

fn origin() -> Origin {
    Origin::by("the followed file")
}

impl Follower {
    pub(crate) fn new(path: PathBuf, interval: Duration) -> Self {
        Self { path, interval, is_file_good: AtomicBool::new(false), is_converged: AtomicBool::new(false) }
    }

    /// Two loops, so that a slow registry does not delay a pause.
    pub(crate) async fn run(self: Arc<Self>, engine: Arc<Engine>) {
        let (publish, mut newest) = watch::channel(None);
        let read = async {
            let mut last_problem = None;
            loop {
                let (follower, engine) = (self.clone(), engine.clone());
                let Ok(read) = spawn_blocking(move || follower.obey_pause(&engine)).await else { return };
                let read = read.map(|wanted| {
                    publish.send_if_modified(|old| old.replace(wanted.clone()) != Some(wanted))
                });
                self.is_file_good.store(report(&mut last_problem, read.map(drop)), Relaxed);
                sleep(READ_EVERY).await;
            }
        };
        let converge = async {
            let (mut last_problem, mut refusals) = (None, Refusals::new());
            loop {
                let _ = timeout(self.interval, newest.changed()).await;
                let (Some(wanted), engine) = (newest.borrow_and_update().clone(), engine.clone()) else {
                    continue;
                };
                let Ok((result, newer)) = spawn_blocking(move || converge(&engine, &wanted, &refusals)).await
                else {
                    return;
                };
                refusals = newer;
                self.is_converged.store(report(&mut last_problem, result), Relaxed);
            }
        };
        tokio::join!(read, converge);
    }

    fn obey_pause(&self, engine: &Engine) -> anyhow::Result<Vec<Wanted>> {
        let (is_paused, wanted) = read(&self.path)?;
        if is_paused != engine.status().paused_by.contains(&Pauser::File) {
            engine.act(
                if is_paused { Action::Pause(Pauser::File) } else { Action::Resume(Pauser::File) },
                &origin(),
            )?;
        }
        wanted
    }
}

/// Logs a problem once, and returns whether there is none.
fn report(last: &mut Option<String>, result: anyhow::Result<()>) -> bool {
    let problem = result.err().map(|error| with_suggestion(format!("{error:#}")));
    if let Some(problem) = problem.as_ref().filter(|_| problem != *last) {
        tracing::error!(problem, "cannot follow the policy file; the last good policies stay");
    }
    *last = problem;
    last.is_none()
}

/// Why the engine refused each upload of the last round, so that none is pulled and compiled again for nothing.
type Refusals = HashMap<String, String>;

fn converge(engine: &Engine, all: &[Wanted], earlier: &Refusals) -> (anyhow::Result<()>, Refusals) {
    let mut refusals = Refusals::new();
    let mut results = Vec::from_iter(all.iter().map(|wanted| {
        take_up(engine, wanted, earlier, &mut refusals)
            .with_context(|| format!("for {} on {}", wanted.hook, wanted.scope))
    }));
    let status = engine.status();
    let is_bound = |scope: &Scope| status.poller.bindings.iter().any(|binding| binding.scope == *scope);
    // Not while a new binding is missing, as these fleets may be about to get that.
    let may_unbind = all.iter().all(|wanted| wanted.scope.is_default() || is_bound(&wanted.scope));
    let unwanted = status
        .poller
        .bindings
        .iter()
        .filter(|binding| may_unbind && all.iter().all(|wanted| wanted.scope != binding.scope));
    results.extend(
        unwanted.map(|binding| Ok(engine.act(Action::Unbind(binding.scope.clone()), &origin()).map(drop)?)),
    );
    let staged = Hook::ALL.into_iter().filter(|&hook| status[hook].candidate.is_some());
    results.extend(staged.map(|hook| {
        bail!("a {hook} candidate is still running; end it with `evenkeel policy rollback --hook {hook}`")
    }));
    let result = results.into_iter().collect();
    (result, refusals)
}

fn take_up(
    engine: &Engine,
    wanted: &Wanted,
    earlier: &Refusals,
    refusals: &mut Refusals,
) -> anyhow::Result<()> {
    let Wanted { hook, scope, settings, fuel, memory_bytes, .. } = wanted.clone();
    let (digest, source, pull): (_, _, Box<dyn FnOnce() -> anyhow::Result<Vec<u8>>>) = match &wanted.source {
        Source::Oci(reference) => reference.resolve().map(|mut found| {
            (found.digest, Some(found.pinned.to_string()), Box::new(move || found.pull()) as _)
        })?,
        local => local
            .fetch()
            .map(|fetched| (Digest::of(&fetched.component), None, Box::new(|| Ok(fetched.component)) as _))?,
    };
    let (status, usual) = (engine.status(), Budgets::default_for(hook));
    let (active, is_bound) = (
        status[hook].active_in(&scope),
        scope.is_default() || status[hook].bindings.iter().any(|binding| binding.scope == scope),
    );
    // A budget that is not given is the usual one, or the host's limit if that is lower.
    let fits = |asked: Option<u64>, has, usual| asked.map_or(has <= usual, |asked| has == asked);
    let has_budgets = fits(fuel, active.budgets.fuel, usual.fuel)
        && fits(memory_bytes, active.budgets.memory_bytes, usual.memory_bytes);
    if is_bound && has_budgets && (active.digest, &active.settings) == (digest, &settings) {
        return Ok(());
    }
    ensure!(
        !engine.has_given_up(hook, digest, &settings),
        "{digest} was withdrawn or rolled back on this host; publish another version"
    );

    let key = format!("{digest} {wanted:?}");
    let refusal = match earlier.get(&key) {
        Some(refusal) => refusal.clone(),
        None => {
            let upload = Upload::new(pull()?)
                .hook(hook)
                .scope(scope)
                .settings(settings)
                .fuel(fuel)
                .memory_bytes(memory_bytes);
            match engine.upload(upload.source(source).origin(origin().revision(status.revision))) {
                // A compile can run out of time or memory only because the machine was busy.
                Err(Error::Refused(refusal)) if !matches!(refusal, Refusal::TooCostly(_)) => {
                    refusal.to_string()
                }
                other => return Ok(other.map(drop)?),
            }
        }
    };
    refusals.insert(key, refusal.clone());
    bail!(refusal)
}
