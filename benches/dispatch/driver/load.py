"""Seeded arrivals, and their submission to Temporal."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.client import ActivityFailureError, ActivityHandle, Client, WorkflowFailureError, WorkflowHandle
from temporalio.common import RetryPolicy

MEAN_WORK_S = 0.4
RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), backoff_coefficient=1)
# The dev server's store times out, and loses track of tasks, when a whole burst is started at once.
STARTS_AT_ONCE = 4

Work = Callable[[random.Random], float]


def lognormal(mean_s: float) -> Work:
    """Return work with a sigma of 1 and this mean."""
    return lambda rng: rng.lognormvariate(math.log(mean_s) - 0.5, 1)


@dataclass(frozen=True)
class Arrival:
    at: float
    work_s: float
    in_workflow: bool = False
    in_burst: bool = False


@dataclass
class Outcome:
    """A task as its client saw it, in wall time. One with no result took for ever, so it cannot flatter a figure."""

    arrival: Arrival
    scheduled: float
    finished: float = math.inf


@dataclass(frozen=True)
class Traffic:
    """Poisson arrivals, and then perhaps a burst."""

    rate: float
    duration_s: float
    work: Work = lognormal(MEAN_WORK_S)
    workflow_share: float = 0
    burst: int = 0

    def arrivals(self, seed: int, scale: float) -> list[Arrival]:
        rng = random.Random(seed)
        end = self.duration_s * scale
        arrivals = []
        at = 0.0
        while at < end:
            arrivals.append(Arrival(at=at, work_s=self.work(rng), in_workflow=rng.random() < self.workflow_share))
            at += rng.expovariate(self.rate)
        return arrivals + [Arrival(at=end, work_s=self.work(rng), in_burst=True) for _ in range(round(self.burst * scale))]


class Submitter:
    """Starts tasks straight at Temporal, so that only the workers' path differs between variants."""

    def __init__(self, client: Client, queue: str, timeout_s: float) -> None:
        self.outcomes: list[Outcome] = []
        self._client = client
        self._queue = queue
        self._timeout_s = timeout_s
        self._starting = asyncio.Semaphore(STARTS_AT_ONCE)

    async def submit(self, arrivals: list[Arrival], start: float) -> None:
        """Start each task at its time, whatever became of the others, and wait for the results."""
        async with asyncio.TaskGroup() as tasks:
            for index, arrival in enumerate(arrivals):
                await asyncio.sleep(start + arrival.at - time.time())
                tasks.create_task(self._run(f"{self._queue}-{index}", arrival))

    async def _run(self, name: str, arrival: Arrival) -> None:
        outcome = Outcome(arrival=arrival, scheduled=time.time())
        self.outcomes.append(outcome)
        async with self._starting:
            handle = await self._start(name, arrival)
        try:
            # This leaves time for a lost attempt to time out and be tried again.
            await asyncio.wait_for(handle.result(), self._timeout_s + 60)
        except (TimeoutError, ActivityFailureError, WorkflowFailureError):
            return
        outcome.finished = time.time()

    async def _start(self, name: str, arrival: Arrival) -> ActivityHandle[Any] | WorkflowHandle[Any, Any]:
        task = {"id": name, "work_ms": round(arrival.work_s * 1000), "timeout_ms": round(self._timeout_s * 1000)}
        if arrival.in_workflow:
            return await self._client.start_workflow("OneActivity", task, id=name, task_queue=self._queue)
        return await self._client.start_activity("Work", task, id=name, task_queue=self._queue, retry_policy=RETRY,
                                                 start_to_close_timeout=timedelta(seconds=self._timeout_s))
