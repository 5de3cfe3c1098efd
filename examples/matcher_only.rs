//! The matcher alone: two workers poll, and tasks go to their polls first in, first out.

use std::time::Duration;

use evenkeel::fleet::{Poll, Worker};
use evenkeel::matcher::{Config, QueueId, TaskKind};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut config = Config::default();
    config.long_poll_timeout = Duration::from_millis(200);
    let host = evenkeel::Host::builder().matcher(config).start().await?;
    let matcher = host.matcher();
    let queue = QueueId::new("shop", "orders", TaskKind::Activity);

    let [early, late] =
        ["early", "late"].map(|name| Poll::activity(Worker::new("shop", "orders", name)).target(1));
    let (early, late, _) =
        tokio::try_join!(matcher.poll(&early), matcher.poll(&late), matcher.add(&queue, "ship it"))?;
    println!("the early poll got {early:?}\nthe late poll got {late:?}");
    assert!(early.is_some() && late.is_none());

    host.shutdown().await;
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
