"""The figures that can be taken from a finished run. One with no data is NaN, which meets no goal."""

import math
from collections import Counter
from statistics import fmean

from model import Run
from workers import Attempt


def attempts(run: Run) -> list[Attempt]:
    return [attempt for worker in run.workers for attempt in worker.attempts]


def latencies(run: Run) -> list[float]:
    return sorted(outcome.finished - outcome.scheduled for outcome in run.outcomes)


def mean_latency(run: Run) -> float:
    return fmean(latencies(run))


def p99_latency(run: Run) -> float:
    return latencies(run)[math.ceil(0.99 * len(run.outcomes)) - 1]


def unfinished(run: Run) -> float:
    return sum(math.isinf(outcome.finished) for outcome in run.outcomes)


def burst_time(run: Run) -> float:
    burst = [outcome for outcome in run.outcomes if outcome.arrival.in_burst]
    return max(outcome.finished for outcome in burst) - min(outcome.scheduled for outcome in burst)


def starts(run: Run, begin: str, end: str) -> list[int]:
    """Count each worker's attempts that started between two marks."""
    return [sum(run.marks[begin] <= attempt.started < run.marks[end] for attempt in worker.attempts) for worker in run.workers]


def first_worker_percent(run: Run, begin: str, end: str) -> float:
    counts = starts(run, begin, end)
    return 100 * counts[0] / sum(counts) if sum(counts) else math.nan


def max_over_min(run: Run, begin: str, end: str) -> float:
    counts = starts(run, begin, end)
    return max(counts) / min(counts) if min(counts) else math.inf


def most_at_once(run: Run, begin: float = 0, end: float = math.inf) -> float:
    everything = attempts(run)
    moments = [attempt.started for attempt in everything if begin <= attempt.started < end]
    return max((sum(attempt.started <= moment < attempt.ended for attempt in everything) for moment in moments), default=math.nan)


def busy_slots(run: Run) -> float:
    """Return the work done in each second, from the first schedule to the last result."""
    elapsed = max(outcome.finished for outcome in run.outcomes) - run.start
    return sum(outcome.arrival.work_s for outcome in run.outcomes) / elapsed


def timed_out(run: Run) -> float:
    """Count the attempts that were repeated though no worker failed them. This includes those that reached no worker."""
    last: Counter[str] = Counter()
    for attempt in attempts(run):
        last[attempt.task] = max(last[attempt.task], attempt.number)
    failures = Counter(attempt.task for attempt in attempts(run) if attempt.failed)
    return sum(max(0, number - 1 - failures[task]) for task, number in last.items())
