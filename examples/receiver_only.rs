//! The receiver alone: one namespace floods a slow applier, and the ack names it.

use std::time::Duration;

use anyhow::Context;
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::{Applier, ApplyError, Batch, ChannelSource, Config, Priority, Task};

struct Slow;

#[async_trait::async_trait]
impl Applier for Slow {
    async fn apply(&self, _: StreamId, _: &Task) -> Result<(), ApplyError> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // With the `server` feature, `replicate_from` connects to a Temporal cluster instead.
    let (source, mut sender) = ChannelSource::pair();
    let host = evenkeel::Host::builder().receiver(Config::default(), source, Slow).start().await?;
    let mut stream = sender.accept().await.context("the receiver has stopped")?;

    let flood = (1..1000).map(|id| Task::new(id, "noisy", "import", "run-1"));
    let tasks = flood.chain([Task::new(1000, "quiet", "order-1", "run-1")]);
    stream.send(Batch::new(Some(Priority::High), tasks, 1001)).await;
    stream.send(Batch::new(Some(Priority::Low), [], 1001)).await;

    let throttled = loop {
        let ack = stream.ack().await.context("the stream was closed")?;
        println!("applied below {}, throttle {:?}", ack.overall.id, ack.throttled);
        if !ack.throttled.is_empty() || ack.overall.id > 1000 {
            break ack.throttled;
        }
    };
    assert_eq!(throttled, ["noisy"]);

    host.shutdown().await;
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
