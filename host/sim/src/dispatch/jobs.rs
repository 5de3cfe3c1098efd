//! The tasks of a dispatch scenario, which are the same for every policy.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;

use crate::scenario::Activity;

/// One task, through all of its attempts.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) arrives: Duration,
    /// The index of its table.
    pub(super) activity: usize,
    /// Its time on a core of speed 1.
    pub(super) work: Duration,
}

/// Returns the tasks that arrive before `end`, in order.
pub(super) fn jobs(activities: &[Activity], end: Duration, mut rng: Rng) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (index, activity) in activities.iter().enumerate() {
        for load in activity.loads() {
            for arrival in load.arrivals(end, rng.fork()) {
                let job = |_| Job { arrives: arrival.at, activity: index, work: work(activity, &mut rng) };
                jobs.extend((0..arrival.count).map(job));
            }
        }
    }
    jobs.sort_by_key(|job| job.arrives);
    jobs
}

/// Draws from a lognormal distribution with the activity's mean.
fn work(activity: &Activity, rng: &mut Rng) -> Duration {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    let spread = activity.spread.0;
    activity.time.0.mul_f64((spread * normal - spread * spread / 2.0).exp())
}
