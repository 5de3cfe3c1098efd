//! What is measured in a run, and how the runs of many seeds become one figure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Outcome, Subject};

/// One run's number. Times are in seconds, and what never happened is infinite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    Jain,
    Wait,
    Throughput,
    Pollers,
    CatchUp,
    QuietLag,
    TimeToIsolate,
    WronglyListed,
    ChangesPerMinute,
    Latency,
    TailLatency,
    Finish,
    FailingShare,
    TimeToHeal,
    MostInFlight,
    TimeToDrain,
    TimedOut,
    QuietWait,
    QuietRefused,
    FloodRefused,
    GuardOverrides,
    Faults,
}

/// How the measures of all seeds become one number.
enum Statistic {
    Median,
    Least,
    Most,
    Mean,
    /// The mean, divided by that of stock behaviour on the same seeds.
    Ratio,
    /// The same, beside stock behaviour with each worker's slots set to its cores.
    TunedRatio,
}

struct Definition {
    key: &'static str,
    label: &'static str,
    measure: Measure,
    statistic: Statistic,
}

macro_rules! figures {
    ($($(#[$doc:meta])* $figure:ident = $key:literal, $label:literal, $measure:ident, $statistic:ident;)+) => {
        /// A number over all seeds. It is named by its key under `[expect]`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Figure {
            $($(#[$doc])* #[serde(rename = $key)] $figure),+
        }

        impl Figure {
            const ALL: &[Self] = &[$(Self::$figure),+];

            fn definition(self) -> Definition {
                match self {
                    $(Self::$figure => Definition {
                        key: $key,
                        label: $label,
                        measure: Measure::$measure,
                        statistic: Statistic::$statistic,
                    }),+
                }
            }
        }
    };
}

figures! {
    /// Jain's index of target over weight, among pools that can grow, over the last quarter of the run.
    Jain = "min_jain", "jain", Jain, Median;
    /// Jain's index in the worst seed.
    WorstJain = "min_worst_jain", "worst", Jain, Least;
    /// The p99 time from a task's arrival until a worker has it.
    Wait = "max_wait", "p99 wait", Wait, Mean;
    /// The wait, divided by that of stock behaviour.
    WaitRatio = "max_wait_ratio", "x stock", Wait, Ratio;
    /// The p99 time from append to applied, of the namespaces that do not flood.
    QuietLag = "max_quiet_lag", "quiet p99 lag", QuietLag, Mean;
    /// The quiet lag, divided by that of stock behaviour.
    QuietLagRatio = "max_quiet_lag_ratio", "x stock", QuietLag, Ratio;
    /// The mean time from a task's arrival to its result, retries included.
    Latency = "max_latency", "mean latency", Latency, Mean;
    /// The latency, divided by that of stock behaviour.
    LatencyRatio = "max_latency_ratio", "x stock", Latency, Ratio;
    /// The latency, divided by that with tuned slots.
    LatencyTunedRatio = "max_latency_tuned_ratio", "x tuned", Latency, TunedRatio;
    /// The p99 time from a task's arrival to its result.
    TailLatency = "max_p99_latency", "p99", TailLatency, Mean;
    /// The p99 latency, divided by that with tuned slots.
    TailLatencyTunedRatio = "max_p99_latency_tuned_ratio", "x tuned", TailLatency, TunedRatio;
    /// The time from the last arrival to the last result.
    Finish = "max_finish", "finish", Finish, Mean;
    /// The time to finish, divided by that of stock behaviour.
    FinishRatio = "max_finish_ratio", "x stock", Finish, Ratio;
    /// The share of attempts that went to failing workers, while there were any.
    FailingShare = "max_failing_share", "failing share", FailingShare, Mean;
    /// The longest from a worker's healing until it had 60 % of an even share of the attempts of the last 5 s.
    TimeToHeal = "max_time_to_heal", "healed in", TimeToHeal, Most;
    /// The most tasks that ran at once.
    MostInFlight = "max_in_flight", "at once", MostInFlight, Most;
    /// The longest from a drain until its worker's last task ended.
    TimeToDrain = "max_time_to_drain", "drained in", TimeToDrain, Most;
    /// The most attempts that timed out in one run.
    TimedOut = "max_timed_out", "timed out", TimedOut, Most;
    /// The p99 time from a start until a worker has its task, of the tenants that do not flood.
    QuietWait = "max_quiet_wait", "quiet p99 wait", QuietWait, Mean;
    /// The quiet wait, divided by that of stock behaviour.
    QuietWaitRatio = "max_quiet_wait_ratio", "x stock", QuietWait, Ratio;
    /// The share of those tenants' starts that were refused.
    QuietRefused = "max_quiet_refused", "quiet refused", QuietRefused, Most;
    /// The share of the flooding tenants' starts that were refused.
    FloodRefused = "min_flood_refused", "flood refused", FloodRefused, Mean;
    /// Tasks a second.
    Throughput = "min_throughput", "tasks/s", Throughput, Mean;
    /// The throughput, divided by that of stock behaviour.
    ThroughputRatio = "min_throughput_ratio", "x stock", Throughput, Ratio;
    /// The sum of the targets, averaged over the run.
    Pollers = "min_pollers", "pollers", Pollers, Mean;
    /// A ceiling on [`Figure::Pollers`]. It has no column of its own.
    PollersCeiling = "max_pollers", "pollers", Pollers, Mean;
    /// The sum of the targets, divided by that of stock behaviour.
    PollersRatio = "max_pollers_ratio", "x stock", Pollers, Ratio;
    /// The longest that a late joiner took to reach 80 % of the mean.
    CatchUp = "max_catch_up", "catch-up", CatchUp, Most;
    /// The longest from the start of a flood until it was listed.
    TimeToIsolate = "max_time_to_isolate", "isolated in", TimeToIsolate, Most;
    /// The most namespaces that were listed and do not flood.
    WronglyListed = "max_wrongly_listed", "wrongly listed", WronglyListed, Most;
    /// How often one namespace was listed or released, at the most, averaged over the run.
    ChangesPerMinute = "max_changes_per_minute", "changes/min", ChangesPerMinute, Most;
    /// The most answers that the host's guard overrode in one run.
    GuardOverrides = "max_guard_overrides", "overridden", GuardOverrides, Most;
    /// The most calls without an answer in one run. Any is a failure unless this is expected.
    Faults = "max_faults", "faults", Faults, Most;
}

impl Figure {
    /// The figure's key under `[expect]`.
    pub fn key(self) -> &'static str {
        self.definition().key
    }

    /// The key without its `min_` or `max_`.
    pub fn name(self) -> &'static str {
        &self.key()[4..]
    }

    /// The figure's name at the head of a column.
    pub fn label(self) -> &'static str {
        self.definition().label
    }

    /// Formats a value with its unit.
    pub fn show(self, value: f64) -> String {
        let Definition { measure, statistic, .. } = self.definition();
        match (measure, statistic) {
            _ if value.is_infinite() => "never".into(),
            (Measure::Jain | Measure::FailingShare | Measure::QuietRefused | Measure::FloodRefused, _)
            | (_, Statistic::Ratio | Statistic::TunedRatio) => {
                format!("{value:.3}")
            }
            _ if self.is_duration() && value < 1.0 => format!("{:.0} ms", value * 1000.0),
            _ if self.is_duration() => format!("{value:.1} s"),
            (Measure::ChangesPerMinute, _) | (_, Statistic::Mean) => format!("{value:.1}"),
            _ => value.to_string(),
        }
    }

    pub(crate) fn is_floor(self) -> bool {
        self.key().starts_with("min_")
    }

    pub(crate) fn is_duration(self) -> bool {
        matches!(
            self,
            Self::Wait
                | Self::QuietLag
                | Self::QuietWait
                | Self::CatchUp
                | Self::TimeToIsolate
                | Self::Latency
                | Self::TailLatency
                | Self::Finish
                | Self::TimeToHeal
                | Self::TimeToDrain
        )
    }

    /// The one kind of scenario that has this figure, unless all have.
    pub(crate) fn subject(self) -> Option<Subject> {
        match self.definition().measure {
            Measure::Throughput | Measure::Faults => None,
            Measure::Jain | Measure::Wait | Measure::Pollers | Measure::CatchUp | Measure::GuardOverrides => {
                Some(Subject::Poller)
            }
            Measure::QuietLag
            | Measure::TimeToIsolate
            | Measure::WronglyListed
            | Measure::ChangesPerMinute => Some(Subject::Throttle),
            Measure::Latency
            | Measure::TailLatency
            | Measure::Finish
            | Measure::FailingShare
            | Measure::TimeToHeal
            | Measure::MostInFlight
            | Measure::TimeToDrain
            | Measure::TimedOut => Some(Subject::Dispatch),
            Measure::QuietWait | Measure::QuietRefused | Measure::FloodRefused => Some(Subject::Admission),
        }
    }

    /// The figure that an expectation with this key is held against.
    pub(crate) fn bounded(self) -> Self {
        if self == Self::PollersCeiling { Self::Pollers } else { self }
    }

    /// Computes every figure that the runs have something to measure on.
    pub(crate) fn all_of(runs: &[Outcome], baselines: Baselines) -> BTreeMap<Self, f64> {
        let columns = Self::ALL.iter().filter(|&&figure| figure.bounded() == figure);
        columns.filter_map(|&figure| Some((figure, figure.of(runs, baselines)?))).collect()
    }

    fn of(self, runs: &[Outcome], baselines: Baselines) -> Option<f64> {
        let Definition { measure, statistic, .. } = self.definition();
        let mut sorted = measure.values_in(runs);
        if sorted.is_empty() {
            return None;
        }
        sorted.sort_by(f64::total_cmp);

        let count = sorted.len();
        Some(match statistic {
            Statistic::Median => mean(&sorted[(count - 1) / 2..=count / 2]),
            Statistic::Least => sorted[0],
            Statistic::Most => sorted[count - 1],
            Statistic::Mean => mean(&sorted),
            Statistic::Ratio => measure.ratio(runs, baselines.stock),
            Statistic::TunedRatio => measure.ratio(runs, baselines.tuned?),
        })
    }
}

/// The runs that ratios are taken against.
#[derive(Clone, Copy)]
pub(crate) struct Baselines<'a> {
    pub(crate) stock: &'a [Outcome],
    /// Only a scenario whose workers have cores has these.
    pub(crate) tuned: Option<&'a [Outcome]>,
}

impl Measure {
    fn ratio(self, runs: &[Outcome], baseline: &[Outcome]) -> f64 {
        let ratio = mean(&self.values_in(runs)) / mean(&self.values_in(baseline));
        if ratio.is_nan() { 1.0 } else { ratio }
    }

    fn values_in(self, runs: &[Outcome]) -> Vec<f64> {
        runs.iter().filter_map(|run| run.measures.get(&self).copied()).collect()
    }
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
