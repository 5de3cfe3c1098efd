"""Make tasks wait in known ways on the address given, then run the rest of the command line while the workers still poll.

On `late`, each task waits at least LATE for its worker. On the other queues a task is held back for HELD by a
back-off or a delay, and a worker is ready when it becomes due.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

LATE = timedelta(seconds=3)
HELD = timedelta(seconds=8)
OPTIONS = {"start_to_close_timeout": timedelta(seconds=30), "retry_policy": RetryPolicy(initial_interval=HELD)}


@activity.defn
async def succeed_at(attempt: int) -> None:
    if activity.info().attempt < attempt:
        raise RuntimeError("not yet")


@workflow.defn
class RunActivity:
    @workflow.run
    async def run(self, queue: str, attempt: int) -> None:
        await workflow.execute_activity(succeed_at, attempt, task_queue=queue, **OPTIONS)


@workflow.defn
class FailFirstTask:
    has_failed = False

    @workflow.run
    async def run(self) -> None:
        if not FailFirstTask.has_failed:
            FailFirstTask.has_failed = True
            raise RuntimeError("not yet")


async def main():
    client = await Client.connect(sys.argv[1])
    async with AsyncExitStack() as workers:

        async def start_worker(queue, **work):
            runner = UnsandboxedWorkflowRunner()
            worker = Worker(
                client, task_queue=queue, workflow_runner=runner, disable_eager_activity_execution=True, **work
            )
            await workers.enter_async_context(worker)

        def run_activity(name, queue, attempt, **options):
            return client.execute_workflow(RunActivity.run, args=[queue, attempt], id=name, task_queue=name, **options)

        async def late():
            handle = await client.start_workflow(RunActivity.run, args=["late", 1], id="late", task_queue="late")
            await asyncio.sleep(LATE.total_seconds())
            await start_worker("late", workflows=[RunActivity])
            while not (await handle.describe()).raw_description.pending_activities:
                await asyncio.sleep(0.1)
            await asyncio.sleep(LATE.total_seconds())
            await start_worker("late", activities=[succeed_at])
            await handle.result()

        # A gateway counts a caller's polls only once Temporal has answered one of them.
        await start_worker("first", workflows=[RunActivity], activities=[succeed_at])
        await run_activity("first", "first", 1)

        for queue in ["retried", "delayed", "standalone", "failed"]:
            await start_worker(queue, workflows=[RunActivity, FailFirstTask], activities=[succeed_at])
        await asyncio.gather(
            late(),
            run_activity("retried", "retried", 2),
            run_activity("delayed", "delayed", 1, start_delay=HELD),
            client.execute_activity(succeed_at, 2, id="standalone", task_queue="standalone", **OPTIONS),
            client.execute_workflow(FailFirstTask.run, id="failed", task_queue="failed"),
        )

        command = await asyncio.create_subprocess_exec(*sys.argv[2:])
        assert await command.wait() == 0


asyncio.run(asyncio.wait_for(main(), 120))
