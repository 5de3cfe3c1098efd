"""Make teams that differ only in a header compete, through the gateway at the address given, and print the outcome."""

import asyncio
import json
import sys
import time
import uuid
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.api.common.v1 import WorkflowType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, StartWorkflowExecutionRequest
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleSpec,
    WithStartWorkflowOperation,
    WorkflowUpdateStage,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

TIMEOUT = {"start_to_close_timeout": timedelta(seconds=60)}
BACKLOG = ["noisy"] * 80 + ["quiet"] * 5
started = []


@activity.defn
async def note(team: str) -> None:
    started.append(team)


@workflow.defn
class RunActivity:
    @workflow.run
    async def run(self, team: str) -> None:
        await workflow.execute_activity(note, team, task_queue="of-workflows", **TIMEOUT)


@workflow.defn
class Wait:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    def touch(self) -> None:
        pass


def team(name):
    return {"rpc_metadata": {"x-team": name}}


def place_of_last_quiet(order):
    return [place for place, name in enumerate(order, 1) if name == "quiet"][4]


async def run_activities(client, queue, is_enough):
    started.clear()
    one_at_a_time = {"max_concurrent_activities": 1, "max_concurrent_activity_task_polls": 1}
    async with Worker(client, task_queue=queue, activities=[note], **one_at_a_time):
        while not is_enough():
            await asyncio.sleep(0.05)
    return list(started)


async def start_activities(client, queue, teams):
    for name in teams:
        await client.start_activity(note, name, id=str(uuid.uuid4()), task_queue=queue, **TIMEOUT, **team(name))
    # A task reaches its queue a moment after its start has been answered.
    await asyncio.sleep(1)


async def standalone_activities(client):
    await start_activities(client, "standalone", BACKLOG)
    return place_of_last_quiet(await run_activities(client, "standalone", lambda: started.count("quiet") == 5))


async def weight_ratio(client):
    await start_activities(client, "weights", ["light", "heavy"] * 60)
    order = (await run_activities(client, "weights", lambda: len(started) >= 60))[:60]
    return order.count("heavy") / order.count("light")


async def workflow_tasks(client):
    for number, name in enumerate(BACKLOG):
        await client.start_workflow("Any", id=f"{name}-{number}", task_queue="tasks", **team(f"workflows-{name}"))
    await asyncio.sleep(1)

    order = []
    poll = PollWorkflowTaskQueueRequest(namespace="default", task_queue=TaskQueue(name="tasks"), identity="poller")
    while order.count("quiet") < 5:
        task = await client.workflow_service.poll_workflow_task_queue(poll, timeout=timedelta(seconds=30))
        order.append(task.workflow_execution.workflow_id.split("-")[0])
    return place_of_last_quiet(order)


async def workflow_activities(client):
    for name in BACKLOG:
        handle = await client.start_workflow(
            RunActivity.run, name, id=str(uuid.uuid4()), task_queue="workflows", **team(name)
        )
        while not (await handle.describe()).raw_description.pending_activities:
            await asyncio.sleep(0.01)
    await asyncio.sleep(1)
    return place_of_last_quiet(await run_activities(client, "of-workflows", lambda: started.count("quiet") == 5))


async def is_refused(client, name, namespace="default"):
    """Start a workflow with no retry."""
    request = StartWorkflowExecutionRequest(
        namespace=namespace,
        workflow_id=str(uuid.uuid4()),
        request_id=str(uuid.uuid4()),
        workflow_type=WorkflowType(name="Any"),
        task_queue=TaskQueue(name="nobody"),
    )
    try:
        await client.workflow_service.start_workflow_execution(request, metadata={"x-team": name})
    except RPCError as error:
        if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
            raise
        assert name in error.message
        return True
    return False


async def offer(client, name, per_second, seconds):
    began = time.monotonic()
    calls = []
    for number in range(per_second * seconds):
        await asyncio.sleep(began + number / per_second - time.monotonic())
        calls.append(asyncio.create_task(is_refused(client, name)))
    return await asyncio.gather(*calls)


async def rates(client):
    noisy, quiet = await asyncio.gather(offer(client, "limited-noisy", 20, 9), offer(client, "limited-quiet", 2, 9))
    for _ in range(30):
        with suppress(RPCError):
            await is_refused(client, "limited-victim", namespace="no-such-namespace")
    after_a_stranger = [await is_refused(client, "limited-victim") for _ in range(5)]
    # The first second has the burst too.
    return {
        "admitted_per_second": noisy[20:].count(False) / 8,
        "quiet_refusals": quiet.count(True),
        "refusals_after_a_stranger": after_a_stranger.count(True),
    }


async def keys_of_other_starts(client):
    await client.start_workflow(Wait.run, id="signal", task_queue="workflows", start_signal="go", **team("by-signal"))
    start = WithStartWorkflowOperation(
        Wait.run, id="update", task_queue="workflows", id_conflict_policy=WorkflowIDConflictPolicy.FAIL
    )
    stage = WorkflowUpdateStage.COMPLETED
    await client.start_update_with_start_workflow(
        Wait.touch, start_workflow_operation=start, wait_for_stage=stage, **team("by-update")
    )
    action = ScheduleActionStartWorkflow(Wait.run, id="scheduled", task_queue="workflows")
    schedule = await client.create_schedule("schedule", Schedule(action, ScheduleSpec()), **team("by-schedule"))

    described = [await client.get_workflow_handle(name).describe() for name in ["signal", "update"]]
    keys = [description.raw_info.priority.fairness_key for description in described]
    stored = (await schedule.describe()).raw_description.schedule.action.start_workflow
    return [*keys, stored.priority.fairness_key]


async def main():
    client = await Client.connect(sys.argv[1])
    options = {"workflow_runner": UnsandboxedWorkflowRunner(), "disable_eager_activity_execution": True}
    async with Worker(client, task_queue="workflows", workflows=[RunActivity, Wait], **options):
        found = {
            "standalone_activities": await standalone_activities(client),
            "weight_ratio": await weight_ratio(client),
            "workflow_tasks": await workflow_tasks(client),
            "workflow_activities": await workflow_activities(client),
            "keys": await keys_of_other_starts(client),
            **await rates(client),
        }
    print(json.dumps(found))


asyncio.run(asyncio.wait_for(main(), 180))
