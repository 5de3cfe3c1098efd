"""Run the same standalone-activity cases with the official SDK against two addresses, and compare the outcomes.

The order cases need Temporal to have one partition and fairness on. `--any-order` leaves them out.
"""

import asyncio
import logging
import os
import sys
import uuid
from datetime import timedelta

from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import RateLimit, TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    ListWorkersRequest,
    UpdateTaskQueueConfigRequest,
)
from temporalio.client import ActivityFailureError, Client
from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy, Priority, RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

SECOND = timedelta(seconds=1)
ONCE = RetryPolicy(maximum_attempts=1)
ACTIVITY = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY


def quickly(**options):
    return RetryPolicy(initial_interval=SECOND / 10, **options)


async def outcome(awaitable):
    """A result, or an error reduced to what a program would branch on."""
    try:
        return await awaitable
    except RPCError as error:
        return error.status.name
    except ActivityFailureError as error:
        kind = getattr(error.cause, "type", None)
        return [type(error.cause).__name__, getattr(kind, "name", kind)]
    except Exception as error:
        return type(error).__name__


class Stage:
    """One case's own queue on one server."""

    def __init__(self, client):
        self.client, self.queue, self.ran, self.started = client, str(uuid.uuid4()), [], asyncio.Event()

    @activity.defn
    async def echo(self, text: str) -> str:
        self.ran.append(text)
        return text

    @activity.defn
    async def flaky(self) -> list:
        info = activity.info()
        activity.heartbeat(info.attempt)
        if info.attempt < 3:
            raise ApplicationError("not yet", type="Flaky")
        return [info.attempt, *info.heartbeat_details]

    @activity.defn
    async def wait(self, heartbeats: bool) -> None:
        self.started.set()
        while True:
            if heartbeats:
                activity.heartbeat()
            await asyncio.sleep(0.1)

    def worker(self, **options):
        return Worker(self.client, task_queue=self.queue, activities=[self.echo, self.flaky, self.wait], **options)

    def start(self, name, *args, **options):
        defaults = {"id": str(uuid.uuid4()), "task_queue": self.queue, "start_to_close_timeout": 30 * SECOND}
        return self.client.start_activity(name, args=args, **(defaults | options))

    async def finish(self, handle):
        ended, described = await outcome(handle.result()), await handle.describe()
        return [ended, described.status.name, described.attempt]

    async def run(self, name, *args, **options):
        return await self.finish(await self.start(name, *args, **options))

    async def order(self, tasks):
        handles = [await self.start("echo", name, priority=priority) for name, priority in tasks]
        await asyncio.sleep(2)  # Temporal moves a start to its queue in the background.
        async with self.worker(max_concurrent_activities=1, activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1)):
            await asyncio.gather(*(handle.result() for handle in handles))
        return self.ran


async def order_by_priority(stage):
    return await stage.order([(str(key or 3), Priority(priority_key=key)) for key in [5, None, 1, 4, 2, 3, 1, 5]])


async def order_by_fairness(stage):
    ran = await stage.order([(key, Priority(fairness_key=key)) for key in "a" * 12 + "b" * 4])
    return {"b is done within 9": ran[:9].count("b") == 4}


async def order_by_weight(stage):
    heavy, light = Priority(fairness_key="a", fairness_weight=3), Priority(fairness_key="b", fairness_weight=1)
    ran = await stage.order([("b", light)] * 12 + [("a", heavy)] * 12)
    return {"a has 8 to 10 of the first 12": 8 <= ran[:12].count("a") <= 10}


async def retries(stage):
    async with stage.worker():
        return [
            await stage.run("echo", "é"),
            await stage.run("flaky", retry_policy=quickly()),
            await stage.run("flaky", retry_policy=quickly(maximum_attempts=2)),
            await stage.run("flaky", retry_policy=quickly(non_retryable_error_types=["Flaky"])),
            await stage.run("flaky", retry_policy=RetryPolicy(initial_interval=9 * SECOND), schedule_to_close_timeout=5 * SECOND),
        ]


async def timeouts(stage):
    nobody = stage.queue + "-nobody"
    cases = [
        {"start_to_close_timeout": SECOND, "retry_policy": ONCE},
        {"start_to_close_timeout": SECOND, "retry_policy": quickly(maximum_attempts=2)},
        {"heartbeat_timeout": SECOND, "retry_policy": ONCE},
        {"schedule_to_close_timeout": 3 * SECOND},
        {"schedule_to_start_timeout": SECOND, "task_queue": nobody},
    ]
    async with stage.worker():
        return await asyncio.gather(*(stage.run("wait", False, **options) for options in cases))


async def cancels(stage):
    waiting = await stage.start("echo", "never")
    seen = [await outcome(waiting.cancel()), await stage.finish(waiting)]
    async with stage.worker():
        running = await stage.start("wait", True, heartbeat_timeout=3 * SECOND)
        await stage.started.wait()
        seen += [await outcome(running.cancel()), await outcome(running.cancel()), await stage.finish(running)]
        done = await stage.start("echo", "done")
        return [*seen, await stage.finish(done), await outcome(done.cancel()), stage.ran]


async def duplicate_ids(stage):
    first = await stage.start("echo", "first", id=stage.queue)

    async def is_first(**options):
        return (await stage.start("echo", "again", id=stage.queue, **options)).run_id == first.run_id

    seen = [await outcome(is_first()), await outcome(is_first(id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING))]
    async with stage.worker():
        await first.result()
    for policy in ["REJECT_DUPLICATE", "ALLOW_DUPLICATE_FAILED_ONLY", "ALLOW_DUPLICATE"]:
        seen.append(await outcome(is_first(id_reuse_policy=ActivityIDReusePolicy[policy])))
    return [*seen, await first.result()]


async def errors(stage):
    unknown = stage.client.get_activity_handle("unknown")
    calls = [
        unknown.describe(),
        unknown.result(),
        unknown.cancel(),
        stage.client.get_activity_handle("unknown", run_id="not a UUID").describe(),
        stage.start("echo", id="x" * 1001),
        stage.start("echo", task_queue=""),
        stage.start("echo", priority=Priority(fairness_key="k" * 65)),
        stage.start("echo", priority=Priority(fairness_weight=-1)),
    ]
    return [await outcome(call) for call in calls]


async def queues(stage):
    service = stage.client.workflow_service

    async def limit(kind, rate):
        update = UpdateTaskQueueConfigRequest.RateLimitUpdate(rate_limit=RateLimit(requests_per_second=rate), reason="why")
        request = UpdateTaskQueueConfigRequest(
            namespace="default", task_queue=stage.queue, task_queue_type=kind, update_queue_rate_limit=update
        )
        config = (await service.update_task_queue_config(request)).config.queue_rate_limit
        return [config.rate_limit.requests_per_second, config.metadata.reason]

    limits = [(TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, 5), (ACTIVITY, -1), (ACTIVITY, 50)]
    seen = [await outcome(limit(kind, rate)) for kind, rate in limits]
    async with stage.worker(identity=stage.queue):
        await stage.run("echo", "one")
        await asyncio.sleep(2.5)  # For a heartbeat of the worker.
        request = DescribeTaskQueueRequest(
            namespace="default", task_queue=TaskQueue(name=stage.queue), task_queue_type=ACTIVITY, report_config=True
        )
        described = await service.describe_task_queue(request)
        listed = await service.list_workers(ListWorkersRequest(namespace="default", page_size=1000))
    return [
        *seen,
        [poller.identity == stage.queue for poller in described.pollers],
        described.config.queue_rate_limit.rate_limit.requests_per_second,
        [worker.worker_heartbeat.task_queue for worker in listed.workers_info].count(stage.queue),
    ]


async def main():
    logging.disable(logging.WARNING)  # The SDK logs each failed attempt.
    cases = [retries, timeouts, cancels, duplicate_ids, errors, queues]
    if "--any-order" not in sys.argv:
        cases += [order_by_priority, order_by_fairness, order_by_weight]
    runtime = Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=SECOND)
    clients = [await Client.connect(address, runtime=runtime) for address in sys.argv[1:3]]
    async with asyncio.timeout(90):
        outcomes = await asyncio.gather(*(asyncio.gather(*(case(Stage(client)) for client in clients)) for case in cases))
    for case, (ours, theirs) in zip(cases, outcomes, strict=True):
        print(case.__name__, ours, *([] if ours == theirs else ["\n  DIFFERS FROM", theirs]), flush=True)
    return all(ours == theirs for ours, theirs in outcomes)


os._exit(0 if asyncio.run(main()) else 1)  # Do not wait for the SDK's native threads.
