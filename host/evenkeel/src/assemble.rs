//! The one place that turns a [`Role`] into running parts.

#[cfg(feature = "server")]
mod ports;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_engine::{Engine, Hook, Options};
use evenkeel_fleet::Fleets;
use evenkeel_matcher::Matcher;
use evenkeel_matcher::store::MemoryStore;
use evenkeel_runtime::{TaskGroup, now};
#[cfg(feature = "server")]
use evenkeel_server::{Gateway, Group};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::builder::OpenEngine;
use crate::host::{Parts, off_runtime};
use crate::{Builder, Host, StartError};

const EXPIRE_FLEETS_EVERY: Duration = Duration::from_secs(1);

/// What answers the workers that connect to a host.
#[derive(Default)]
pub(crate) enum Role {
    /// The host's own matcher does.
    #[default]
    Embedded,
    /// A Temporal cluster does, and the host forwards to it.
    #[cfg(feature = "server")]
    Gateway(Box<evenkeel_server::GatewayConfig>),
    /// No worker connects, but a target cluster does, and the host relays replication to it.
    #[cfg(feature = "server")]
    Relay(Box<evenkeel_server::RelayConfig>),
}

/// Starts every part that was chosen. On an error, dropping the parts made so far stops them.
pub(crate) async fn assemble(mut choices: Builder) -> Result<Host, StartError> {
    fit_to_role(&mut choices)?;
    let all_tasks = TaskGroup::default();
    let work_tasks = all_tasks.child();
    let admin_tasks = all_tasks.child();

    #[cfg(feature = "server")]
    let mut certificates = evenkeel_server::Certificates::default();
    #[cfg(feature = "server")]
    if let Some(connect_source) = choices.network.connect_source.take() {
        choices.make_receiver =
            Some(connect_source(&choices.network.replication, &work_tasks, &mut certificates)?);
    }
    #[cfg(feature = "server")]
    let health = {
        let checks = std::mem::take(&mut choices.network.health_checks);
        Arc::new(evenkeel_server::Health::new(checks, work_tasks.stop_token()))
    };
    #[cfg(feature = "server")]
    let drain_file = choices.network.drain_file.take();
    #[cfg(feature = "server")]
    let group_config = choices.network.group.take();
    // The ports come before the policies, so that a taken port is reported without waiting for a compile.
    #[cfg(feature = "server")]
    let bound_ports = ports::Ports::bind(choices.network, &choices.role).await?;
    #[cfg(feature = "server")]
    certificates.include(bound_ports.certificates());
    #[cfg(feature = "server")]
    choices.more_metrics.extend(bound_ports.metrics());

    let engine = open_engine(choices.open_engine, choices.engine_options).await?;
    if let Some(prepare) = choices.prepare_engine {
        let engine = engine.clone();
        off_runtime(move || prepare(&engine)).await;
    }
    let poller_hook = choices.poller_hook.unwrap_or_else(|| engine.poller_hook());
    let throttle_hook = choices.throttle_hook.unwrap_or_else(|| engine.throttle_hook());
    let dispatch_hook = choices.dispatch_hook.unwrap_or_else(|| engine.dispatch_hook());
    let admission_hook = choices.admission_hook.unwrap_or_else(|| engine.admission_hook());

    let fleets = Fleets::new(poller_hook, choices.fleets).with_dispatch_hook(dispatch_hook);
    let fleets = fleets.with_admission_hook(admission_hook);
    #[cfg(feature = "server")]
    let fleets = match &group_config {
        Some(config) => Group::prepare(config, fleets)?,
        None => fleets,
    };
    let fleets = Arc::new(fleets);
    work_tasks.spawn("fleet-expiry", keep_fleets_current(fleets.clone(), changes_of_dispatch(&engine)));
    #[cfg(feature = "server")]
    let drains = Arc::new(evenkeel_server::Drains::open(drain_file, fleets.clone())?);
    #[cfg(feature = "server")]
    let group = group_config
        .map(|config| Group::new(&config, fleets.clone(), engine.clone(), drains.clone()).map(Arc::new))
        .transpose()?;
    #[cfg(feature = "server")]
    if let Some(group) = &group {
        health.add(group.clone());
        choices.more_metrics.push(group.clone());
        // A member that drains still has tasks in flight, so it reports until the end.
        admin_tasks.spawn("group", group.clone().run());
    }

    let store = choices.matcher_store.unwrap_or_else(|| Arc::new(MemoryStore::default()));
    let matcher = Matcher::start(choices.matcher, store.clone(), fleets.clone())
        .map_err(|error| StartError::Config(error.to_string()))?;

    #[cfg(feature = "server")]
    let gateway = match choices.role {
        Role::Embedded => None,
        Role::Gateway(config) => {
            let (listener, traffic) = bound_ports.worker_port()?;
            Some(Gateway::new(*config, listener, fleets.clone(), traffic, health.clone())?)
        }
        Role::Relay(config) => {
            let (listener, traffic) = bound_ports.worker_port()?;
            let hook = throttle_hook.clone();
            Some(Gateway::with_relay(&config, listener, hook, traffic, health.clone(), work_tasks.spawner())?)
        }
    };
    #[cfg(feature = "server")]
    certificates.include(gateway.as_ref().map(Gateway::certificates).unwrap_or_default());

    let sender = match choices.start_sender {
        Some(start_sender) => Some(Arc::new(start_sender().map_err(StartError::Config)?)),
        None => None,
    };
    let receiver = match choices.make_receiver {
        Some(make_receiver) => Some(Arc::new(make_receiver(throttle_hook).map_err(StartError::Config)?)),
        None => None,
    };
    if let Some(receiver) = receiver.clone() {
        work_tasks.spawn_graceful("receiver", |stop| async move { receiver.run(stop).await });
    }

    let parts = Arc::new(Parts {
        engine,
        fleets,
        matcher: Arc::new(matcher),
        matcher_store: store,
        receiver,
        sender,
        #[cfg(feature = "server")]
        gateway: gateway.map(Arc::new),
        #[cfg(feature = "server")]
        drains,
        #[cfg(feature = "server")]
        group,
        #[cfg(feature = "server")]
        health,
        #[cfg(feature = "server")]
        certificates,
        #[cfg(feature = "server")]
        traffic: bound_ports.traffic(),
        more_metrics: choices.more_metrics,
        all_tasks,
    });
    #[cfg(feature = "server")]
    parts.add_health_checks();
    Ok(Host {
        #[cfg(feature = "server")]
        addresses: bound_ports.serve(&parts, &work_tasks, &admin_tasks),
        parts,
        work_tasks,
        admin_tasks,
    })
}

/// Refuses the choices that the role cannot have, and adjusts those that depend on it.
fn fit_to_role(choices: &mut Builder) -> Result<(), StartError> {
    choices.matcher.check().map_err(StartError::Config)?;
    #[cfg(feature = "server")]
    if choices.network.group.is_some() && !matches!(choices.role, Role::Gateway(_)) {
        return Err(StartError::Config("only a gateway can join a group; leave the group out".into()));
    }
    match choices.role {
        Role::Embedded => {
            // A fleet must not outlive the queue that the matcher has unloaded.
            choices.fleets.forget_after = choices.fleets.forget_after.min(choices.matcher.idle_timeout);
            Ok(())
        }
        #[cfg(feature = "server")]
        Role::Gateway(_) | Role::Relay(_) if choices.start_sender.is_some() => {
            Err(StartError::Config("a gateway's port cannot also send replication; use two hosts".into()))
        }
        #[cfg(feature = "server")]
        Role::Gateway(_) | Role::Relay(_) => Ok(()),
    }
}

/// Opens the engine off the runtime's threads, as it compiles the active policies.
async fn open_engine(chosen: Option<OpenEngine>, options: Options) -> Result<Arc<Engine>, StartError> {
    let engine = off_runtime(|| match chosen {
        Some(open) => open(options),
        None => Engine::open(evenkeel_engine::MemoryStore::default(), options),
    });
    Ok(Arc::new(engine.await?))
}

/// Returns what is notified of each swap, pause and withdrawal of the dispatch policy.
fn changes_of_dispatch(engine: &Engine) -> Arc<Notify> {
    let changes = Arc::new(Notify::new());
    let notified = changes.clone();
    engine.watch(Hook::Dispatch, move || notified.notify_one());
    changes
}

/// Tells the fleet view the time, and has held polls decided anew as soon as their policy changes.
async fn keep_fleets_current(fleets: Arc<Fleets>, policy_changes: Arc<Notify>) {
    let expire = async {
        loop {
            fleets.dispatcher().set_time_of_day(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            sleep(EXPIRE_FLEETS_EVERY).await;
            fleets.tick(now());
        }
    };
    let reconsider = async {
        loop {
            policy_changes.notified().await;
            fleets.dispatcher().reconsider(now());
        }
    };
    tokio::join!(expire, reconsider);
}
