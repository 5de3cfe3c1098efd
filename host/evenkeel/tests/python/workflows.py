"""Run workflows with the official SDK against the address given, and print every outcome as one line of JSON."""

import asyncio
import hashlib
import json
import os
import random
import sys
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker

QUEUE = f"workflows-{uuid.uuid4()}"
TIMEOUT = timedelta(seconds=20)


@activity.defn
async def reverse(data: bytes) -> bytes:
    if not data:
        raise ApplicationError("nothing to reverse", {"hint": "é"}, type="Empty", non_retryable=True)
    return data[::-1]


@workflow.defn
class Order:
    def __init__(self):
        self.items, self.closed = [], False

    @workflow.run
    async def run(self, data: bytes) -> bytes:
        await workflow.wait_condition(lambda: self.closed or not data)
        return await workflow.execute_activity(reverse, data, start_to_close_timeout=TIMEOUT)

    @workflow.signal
    def add(self, item: str):
        self.items.append(item)

    @workflow.query
    def contents(self) -> list[str]:
        return self.items

    @workflow.update
    def close(self, count: int) -> int:
        self.closed = True
        return count

    @close.validator
    def check(self, count: int):
        if count != len(self.items):
            raise ApplicationError("wrong count", len(self.items), type="Count")


async def error_of(awaitable):
    """The chain of types of the error that is raised, with what its end carries."""
    try:
        await awaitable
    except Exception as error:
        chain = []
        while error is not None:
            chain.append(type(error).__name__)
            last, error = error, getattr(error, "cause", None)
        return [chain, str(last), str(getattr(last, "status", "")), list(getattr(last, "details", []))]
    raise AssertionError("no error")


async def outcomes(client):
    payload = random.Random(1).randbytes(1_000_000)
    order = await client.start_workflow(Order.run, payload, id="order", task_queue=QUEUE)
    for item in "abc":
        await order.signal(Order.add, item)
    found = {
        "query": await order.query(Order.contents),
        "unknown query": await error_of(order.query("nope")),
        "duplicate": await error_of(client.start_workflow(Order.run, b"", id="order", task_queue=QUEUE)),
        "rejected update": await error_of(order.execute_update(Order.close, 9)),
        "update": await order.execute_update(Order.close, 3),
        "result": hashlib.sha256(await order.result()).hexdigest(),
        "failure": await error_of(client.execute_workflow(Order.run, b"", id="empty", task_queue=QUEUE)),
        "missing": await error_of(client.get_workflow_handle("missing").describe()),
        "healthy": await client.service_client.check_health(),
    }
    assert found["query"] == ["a", "b", "c"] and found["result"] == hashlib.sha256(payload[::-1]).hexdigest()
    return found


async def main():
    client, scaling = await Client.connect(sys.argv[1]), PollerBehaviorAutoscaling()
    worker = Worker(client, task_queue=QUEUE, workflows=[Order], activities=[reverse],
                    workflow_runner=UnsandboxedWorkflowRunner(),
                    workflow_task_poller_behavior=scaling, activity_task_poller_behavior=scaling)
    async with asyncio.timeout(90), worker:
        found = await outcomes(client)
    print(json.dumps(found), flush=True)


asyncio.run(main())
os._exit(0)  # Do not wait for the SDK's native threads.
