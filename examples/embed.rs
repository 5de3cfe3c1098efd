//! The whole host in one program: matcher, receiver and policies, with no port and no file.

use anyhow::Context;
use evenkeel::Host;
use evenkeel::engine::{Builtin, Settings, Upload};
use evenkeel::fleet::{Poll, Worker};
use evenkeel::matcher::{QueueId, TaskKind};
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::{Applier, ApplyError, Batch, ChannelSource, Config, Task};

struct Print;

#[async_trait::async_trait]
impl Applier for Print {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        println!("applied task {} of stream {stream}", task.id);
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let (source, mut sender) = ChannelSource::pair();
    let host = Host::builder().receiver(Config::default(), source, Print).start().await?;

    // Any component will do here, such as the bytes of a file.
    let policy = Upload::new(Builtin::FairShare.component());
    host.upload(policy.settings("withhold_only = true".parse::<Settings>()?)).await?;

    host.matcher().add(&QueueId::new("shop", "orders", TaskKind::Activity), "ship it").await?;
    let poll = Poll::activity(Worker::new("shop", "orders", "worker-1")).target(5);
    let dispatch = host.matcher().poll(&poll).await?.context("the poll timed out")?;
    println!("got {:?} with the suggestion {:?}", dispatch.task, dispatch.suggestion);

    let mut stream = sender.accept().await.context("the receiver has stopped")?;
    stream.send(Batch::new(None, [Task::new(7, "shop-id", "order-1", "run-1")], 8)).await;
    // An ack may come before the task has been applied.
    while stream.ack().await.context("the stream was closed")?.overall.id < 8 {}

    assert_eq!(host.engine().status().poller.decisions, 1);
    host.shutdown().await;
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
