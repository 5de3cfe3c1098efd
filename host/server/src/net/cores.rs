//! Threads that each run their own connections, so that a call is never handed from one thread to another.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::thread::{self, JoinHandle};

use tokio::runtime::{self, EnterGuard, Handle};
use tokio_util::sync::CancellationToken;

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// Owns the threads, and ends them and their tasks when it is dropped. With none, all runs on the caller's runtime.
#[derive(Default)]
pub(crate) struct Cores {
    cores: Vec<Core>,
    threads: Vec<JoinHandle<()>>,
    stop: CancellationToken,
}

/// Where a connection runs.
#[derive(Clone, Default)]
pub(crate) struct Core {
    pub(crate) number: usize,
    runtime: Option<Handle>,
}

impl Cores {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let mut started = Self::default();
        for number in 0..count {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            started.cores.push(Core { number, runtime: Some(runtime.handle().clone()) });

            let stop = started.stop.clone();
            let run = move || {
                CURRENT.set(number);
                runtime.block_on(stop.cancelled());
            };
            started.threads.push(thread::Builder::new().name("evenkeel-proxy".into()).spawn(run)?);
        }
        Ok(started)
    }

    /// There is always at least one.
    pub(crate) fn all(&self) -> Vec<Core> {
        if self.cores.is_empty() { vec![Core::default()] } else { self.cores.clone() }
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        self.stop.cancel();
        for thread in self.threads.drain(..) {
            // A task's panic has been caught and reported by its group.
            let _ = thread.join();
        }
    }
}

impl Core {
    /// The number of the core that the caller runs on.
    pub(crate) fn current() -> usize {
        CURRENT.get()
    }

    /// Until the result is dropped, new tasks go to this core.
    pub(crate) fn enter(&self) -> Option<EnterGuard<'_>> {
        self.runtime.as_ref().map(Handle::enter)
    }

    /// Runs `work` here, but gives this core the sockets and the tasks that it makes.
    pub(crate) async fn adopting<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _entered = self.enter();
            work.as_mut().poll(context)
        })
        .await
    }
}
