//! Two embedded hosts that replicate to each other. Each sends its own log, and applies the other's.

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

struct Cluster {
    id: u32,
    address: String,
}

impl Cluster {
    fn on_a_free_port(id: u32) -> std::io::Result<Self> {
        Ok(Self { id, address: std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string() })
    }

    async fn start(
        &self,
        peer: &Self,
        directory: &std::path::Path,
    ) -> anyhow::Result<(Host, mpsc::Receiver<Task>)> {
        let (mut sending, mut receiving) = (sender::Config::default(), replication::Config::default());
        (sending.cluster_id, sending.receivers) = (self.id, vec![Remote::new(peer.id, 1)]);
        (receiving.cluster_id, receiving.source_cluster_id) = (self.id, peer.id);

        let log = SqliteLog::open(directory.join(format!("{}.db", self.id)), 1)
            .await
            .map_err(anyhow::Error::from_boxed)?;
        let (inbox, applied) = mpsc::channel(16);
        let host = Host::builder().listen(&self.address).sender(sending, log).replicate_from(
            &peer.address,
            receiving,
            Inbox(inbox),
        );
        Ok((host.start().await?, applied))
    }
}

#[tokio::main]
async fn main() -> Result<(), replication::BoxError> {
    let (east, west, directory) =
        (Cluster::on_a_free_port(1)?, Cluster::on_a_free_port(2)?, tempfile::tempdir()?);
    let ((east, at_east), (west, at_west)) =
        tokio::try_join!(east.start(&west, directory.path()), west.start(&east, directory.path()))?;

    for (from, text, mut arrivals) in [(&east, "from the east", at_west), (&west, "from the west", at_east)] {
        let log = from.sender().ok_or("the host has no sender")?.log();
        log.append(vec![Task::new(0, "shop", "order-1", "run-1").carrying(text)]).await?;
        let task = arrivals.recv().await.ok_or("the receiver has stopped")?;
        println!("task {} of {} arrived: {:?}", task.id, task.namespace_id, task.payload);
        assert_eq!(task.payload, text);
    }
    tokio::join!(east.shutdown(), west.shutdown());
    Ok(())
}

#[test]
fn runs() -> Result<(), replication::BoxError> {
    main()
}
