"""The workflows and the Nexus operation."""

from datetime import timedelta

import nexusrpc
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import workflow
from temporalio.common import RetryPolicy
from work import Task


@nexusrpc.service
class Echo:
    echo: nexusrpc.Operation[str, str]


@service_handler(service=Echo)
class EchoHandler:
    @sync_operation
    async def echo(self, context: StartOperationContext, text: str) -> str:
        return text


@workflow.defn
class OneActivity:
    """Runs the task on the workflow's own queue, where the SDK may ask for it eagerly."""

    @workflow.run
    async def run(self, task: Task) -> None:
        await workflow.execute_activity(
            "Work", task, start_to_close_timeout=timedelta(milliseconds=task.timeout_ms),
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=1), backoff_coefficient=1))


@workflow.defn
class OneOperation:
    """Has a Nexus endpoint echo its own name."""

    @workflow.run
    async def run(self, endpoint: str) -> str:
        return await workflow.create_nexus_client(service=Echo, endpoint=endpoint).execute_operation(Echo.echo, endpoint)
