//! Two embedded hosts that replicate to each other. Each sends its own log, and applies the other's.

use std::net::TcpListener;
use std::path::Path;

use evenkeel::Host;
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::sender::{self, Remote, SqliteLog};
use evenkeel::replication::{self, Applier, ApplyError, Task};
use tokio::sync::mpsc;

struct Inbox(mpsc::Sender<Task>);

#[async_trait::async_trait]
impl Applier for Inbox {
    async fn apply(&self, _: StreamId, task: &Task) -> Result<(), ApplyError> {
        self.0.send(task.clone()).await.map_err(|error| ApplyError::Retry(error.to_string()))
    }
}

struct Site {
    id: u32,
    address: String,
}

struct RunningSite {
    host: Host,
    /// The tasks that have come from the peer.
    applied: mpsc::Receiver<Task>,
}

impl Site {
    fn on_a_free_port(id: u32) -> std::io::Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        Ok(Self { id, address })
    }

    async fn start(&self, peer: &Self, directory: &Path) -> anyhow::Result<RunningSite> {
        let mut sending = sender::Config::default();
        sending.cluster_id = self.id;
        sending.receivers = vec![Remote::new(peer.id, 1)];

        let mut receiving = replication::Config::default();
        receiving.cluster_id = self.id;
        receiving.source_cluster_id = peer.id;

        let log = SqliteLog::open(directory.join(format!("{}.db", self.id)), 1)
            .await
            .map_err(anyhow::Error::from_boxed)?;
        let (inbox, applied) = mpsc::channel(16);
        let host = Host::builder()
            .listen(&self.address)
            .sender(sending, log)
            .replicate_from(&peer.address, receiving, Inbox(inbox))
            .start()
            .await?;
        Ok(RunningSite { host, applied })
    }
}

#[tokio::main]
async fn main() -> Result<(), replication::BoxError> {
    let east = Site::on_a_free_port(1)?;
    let west = Site::on_a_free_port(2)?;
    let directory = tempfile::tempdir()?;
    let (mut east, mut west) =
        tokio::try_join!(east.start(&west, directory.path()), west.start(&east, directory.path()))?;

    replicate("from the east", &east, &mut west).await?;
    replicate("from the west", &west, &mut east).await?;

    tokio::join!(east.host.shutdown(), west.host.shutdown());
    Ok(())
}

/// Appends a task at one site, and waits until the other has applied it.
async fn replicate(
    text: &'static str,
    from: &RunningSite,
    to: &mut RunningSite,
) -> Result<(), replication::BoxError> {
    let log = from.host.sender().ok_or("the host has no sender")?.log();
    log.append(vec![Task::new(0, "shop", "order-1", "run-1").carrying(text)]).await?;

    let task = to.applied.recv().await.ok_or("the receiver has stopped")?;
    println!("task {} of {} arrived: {:?}", task.id, task.namespace_id, task.payload);
    assert_eq!(task.payload, text);
    Ok(())
}

#[test]
fn runs() -> Result<(), replication::BoxError> {
    main()
}
