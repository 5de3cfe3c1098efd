"""The activity, which reports each attempt's start and end."""

import json
import time
from dataclasses import dataclass

from processor import Processor
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory


@dataclass
class Task:
    """The input of the activity, and of the workflow that runs it."""

    id: str
    work_ms: int
    timeout_ms: int


def report(event: str, **fields: str | int) -> None:
    print(json.dumps({"event": event, "at": time.time(), **fields}), flush=True)


@dataclass
class Work:
    processor: Processor
    failing: bool = False

    @activity.defn(name="Work")
    async def run(self, task: Task) -> None:
        attempt = activity.info().attempt
        report("start", task=task.id, attempt=attempt)
        if self.failing:
            report("end", task=task.id, attempt=attempt, outcome="failed")
            # A benign failure keeps the SDK from logging each one.
            raise ApplicationError("told to fail", type="Broken", category=ApplicationErrorCategory.BENIGN)
        await self.processor.run(task.work_ms / 1000)
        report("end", task=task.id, attempt=attempt, outcome="completed")
