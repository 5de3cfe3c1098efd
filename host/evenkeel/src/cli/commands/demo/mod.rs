//! `evenkeel demo` runs the real server over real gRPC, and swaps its policies through the admin API.

mod browser;
mod flood;
mod load;
mod pollers;
mod report;
mod script;
mod slow_worker;
mod traffic;
mod worker;

use std::path::Path;
use std::time::Duration;

use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use tonic::transport::Channel;

use super::serve::Server;
use super::stop_signal::stop_signal;
use crate::args::Demo;
use crate::config::Config;
use crate::support::output::Output;
use flood::Flood;
use script::Script;
use traffic::TrafficTasks;

const NAMESPACE: &str = "default";
const QUEUE: &str = "demo";
const WORKERS: usize = 3;
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const ANY_PORT: &str = "127.0.0.1:0";

type Frontend = WorkflowServiceClient<Channel>;

pub(crate) async fn run(args: Demo, out: Output) -> anyhow::Result<()> {
    let stopped = stop_signal()?;
    let directory = tempfile::tempdir()?;
    let flood = Flood::prepare(directory.path()).await?;
    let server = Server::start(config(directory.path()), |builder| flood.add_receiver(builder)).await?;

    let traffic = TrafficTasks::new();
    let script = Script::new(&server, &flood, &traffic, out)?;
    let result = tokio::select! {
        result = script.run(&args) => result,
        error = traffic.failed() => Err(error),
        () = stopped => Ok(()),
    };

    traffic.close().await;
    let stopped = server.stop().await;
    flood.stop().await;
    stopped.and(result)
}

fn config(directory: &Path) -> Config {
    let mut config = Config {
        listen: Some(ANY_PORT.into()),
        admin: Some(ANY_PORT.into()),
        data_dir: Some(directory.into()),
        ..Config::default()
    };
    // A call that meets a reconnect is cancelled. The SDKs repeat it, but here any failure ends the demo.
    config.listener.max_connection_age = Some(Duration::ZERO);
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_demo_that_stays_never_asks_its_workers_to_reconnect() {
        assert_eq!(config(Path::new("unused")).listener.resolve().unwrap().max_connection_age, None);
    }
}
