"""Run standalone activities with the official SDK against the address given, and check their outcomes."""

import asyncio
import os
import sys
import uuid
from datetime import timedelta

from temporalio import activity
from temporalio.client import ActivityExecutionStatus, ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError, ApplicationError, CancelledError, TimeoutType
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

QUEUE = f"cases-{uuid.uuid4()}"
SECOND = timedelta(seconds=1)
ONCE = RetryPolicy(maximum_attempts=1)
started = asyncio.Event()


@activity.defn
async def echo(text: str) -> str:
    return text


@activity.defn
async def flaky() -> list:
    info = activity.info()
    activity.heartbeat(info.attempt)
    if info.attempt < 3:
        raise ApplicationError("not yet", type="Flaky")
    return [info.attempt, *info.heartbeat_details]


@activity.defn
async def wait(heartbeats: bool) -> None:
    while True:
        if heartbeats:
            started.set()
            activity.heartbeat()
        await asyncio.sleep(0.1)


async def raises(kind, awaitable):
    try:
        await awaitable
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


async def run_cases(client):
    def start(function, *args, **options):
        defaults = {"id": str(uuid.uuid4()), "task_queue": QUEUE, "start_to_close_timeout": 20 * SECOND}
        return client.start_activity(function, args=args, **(defaults | options))

    async def failure(handle):
        return (await raises(ActivityFailureError, (await handle).result())).cause

    large = await start(echo, "é" * 1000)
    assert await large.result() == "é" * 1000
    assert (await large.describe()).status == ActivityExecutionStatus.COMPLETED

    assert await (await start(flaky, retry_policy=RetryPolicy(initial_interval=SECOND / 10))).result() == [3, 2]
    assert (await failure(start(flaky, retry_policy=RetryPolicy(non_retryable_error_types=["Flaky"])))).type == "Flaky"

    for expected, options in [
        (TimeoutType.START_TO_CLOSE, {"start_to_close_timeout": SECOND}),
        (TimeoutType.HEARTBEAT, {"heartbeat_timeout": SECOND}),
        (TimeoutType.SCHEDULE_TO_START, {"schedule_to_start_timeout": SECOND, "task_queue": "nobody"}),
    ]:
        assert (await failure(start(wait, False, retry_policy=ONCE, **options))).type == expected

    running = await start(wait, True, id=QUEUE, heartbeat_timeout=2 * SECOND)
    assert (await raises(ActivityAlreadyStartedError, start(wait, True, id=QUEUE))).run_id == running.run_id
    await started.wait()
    await running.cancel()
    assert isinstance((await raises(ActivityFailureError, running.result())).cause, CancelledError)

    assert (await raises(RPCError, client.get_activity_handle("unknown").describe())).status == RPCStatusCode.NOT_FOUND
    if "--has-workflows" in sys.argv:
        return
    refused = await raises(RPCError, client.start_workflow("any", id="any", task_queue=QUEUE))
    assert refused.status == RPCStatusCode.UNIMPLEMENTED and "standalone activities" in refused.message


async def main():
    client = await Client.connect(sys.argv[1])
    async with asyncio.timeout(60), Worker(client, task_queue=QUEUE, activities=[echo, flaky, wait]):
        await run_cases(client)
    print("every case passed", flush=True)


asyncio.run(main())
os._exit(0)  # Do not wait for the SDK's native threads.
