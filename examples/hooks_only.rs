//! A server with a matcher of its own takes only the engine and the fleet view. It needs no runtime.

use std::time::Instant;

use evenkeel::engine::{Builtin, Engine, Upload};
use evenkeel::fleet::{FleetConfig, Fleets, Poll, Worker};

fn main() -> anyhow::Result<()> {
    let engine = Engine::in_memory()?;
    let fleets = Fleets::new(engine.poller_hook(), FleetConfig::default());
    let open_poll = |identity, target| {
        let poll = Poll::activity(Worker::new("shop", "orders", identity)).target(target);
        fleets.open_poll(Instant::now(), &poll)
    };

    // Tell the view of each poll, and ask it when the poll gets a task. The server proposes +1 here.
    let _waiting = open_poll("small", 5);
    assert_eq!(open_poll("big", 30).answer(Instant::now(), 1, None), None);
    println!("fair-share withholds the big worker's +1");

    engine.upload(Upload::new(Builtin::PassThrough.component()))?;
    assert_eq!(open_poll("big", 30).answer(Instant::now(), 1, None), Some(1));
    println!("pass-through forwards it");

    // Call this about once a second, so that workers that have gone are forgotten.
    fleets.tick(Instant::now());
    Ok(())
}

#[test]
fn runs() -> anyhow::Result<()> {
    main()
}
