"""A real SDK worker and its clients, which call the gateways through the HAProxy sample."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from cluster import Pod
from monitoring import KEDA_QUERY, Prometheus
from support import REPOSITORY, Scratch, eventually, free_port, passed
from temporalio import activity, workflow
from temporalio.api.common.v1 import WorkflowType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest, StartWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker

HELD = 6
release_held = asyncio.Event()


@activity.defn
async def work(kind: str) -> None:
    if kind == "held":
        await release_held.wait()
    if kind == "flaky" and activity.info().attempt == 1:
        raise ApplicationError("the first attempt fails", category=ApplicationErrorCategory.BENIGN)
    await asyncio.sleep(0.05)


@workflow.defn
class Job:
    @workflow.run
    async def run(self, kind: str) -> None:
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=50))
        await workflow.execute_activity(work, kind, start_to_close_timeout=timedelta(minutes=2), retry_policy=retry)


def start_haproxy(scratch: Scratch, gateways: list[Pod]) -> str:
    env = {"PATH": os.environ["PATH"], "EVENKEEL_FRONT": f"127.0.0.1:{free_port()}"}
    for number, gateway in enumerate(gateways, 1):
        env[f"EVENKEEL_GATEWAY_{number}"] = gateway.address
        env[f"EVENKEEL_ADMIN_PORT_{number}"] = str(gateway.ports["admin"])
    scratch.start("haproxy", [os.environ["EVENKEEL_HAPROXY"], "-db", "-f", REPOSITORY / "deploy/haproxy.cfg"], env)
    return env["EVENKEEL_FRONT"]


async def until(what: str, holds: Callable[[], object], seconds: float = 30) -> None:
    await asyncio.to_thread(eventually, what, holds, seconds)


def worker(client: Client, queue: str) -> Worker:
    return Worker(
        client,
        task_queue=queue,
        workflows=[Job],
        activities=[work],
        workflow_runner=UnsandboxedWorkflowRunner(),
        activity_task_poller_behavior=PollerBehaviorAutoscaling(),
        disable_eager_activity_execution=True,
    )


async def run_jobs(client: Client, queue: str, kind: str, count: int) -> None:
    jobs = [client.execute_workflow(Job.run, kind, id=os.urandom(8).hex(), task_queue=queue) for _ in range(count)]
    await asyncio.gather(*jobs)


async def check_cancelled_poll(client: Client, gateways: list[Pod]) -> None:
    def open_calls() -> float:
        return sum(gateway.metric("evenkeel_gateway_upstream_calls") for gateway in gateways)

    request = PollActivityTaskQueueRequest(namespace="default", task_queue=TaskQueue(name="empty"), identity="impatient")
    poll = asyncio.create_task(client.workflow_service.poll_activity_task_queue(request, timeout=timedelta(seconds=70)))
    await until("the poll to reach Temporal", lambda: open_calls() == 1)
    await asyncio.sleep(1)
    assert open_calls() == 1 and poll.cancel(), "the poll ended by itself"
    await until("the cancelled poll to end at the gateway", lambda: open_calls() == 0, 5)
    passed("HAProxy passes a poll's cancellation on")


async def be_refused(client: Client) -> None:
    """Starts work in a namespace that is over its rate, which gives the panels of failures something to show."""
    for _ in range(30):
        request = StartWorkflowExecutionRequest(
            namespace="limited",
            workflow_id=os.urandom(8).hex(),
            workflow_type=WorkflowType(name="Job"),
            task_queue=TaskQueue(name="empty"),
        )
        with suppress(RPCError):
            await client.workflow_service.start_workflow_execution(request)


async def check_keda_query(client: Client, prometheus: Prometheus) -> None:
    held = asyncio.gather(run_jobs(client, "orders", "held", HELD), run_jobs(client, "mail", "held", 2))
    try:
        await until(f"KEDA's query to give {HELD}", lambda: prometheus.values(KEDA_QUERY) == [HELD])
    finally:
        release_held.set()
        await held
    await until("KEDA's query to fall to 0", lambda: prometheus.values(KEDA_QUERY) == [0], 15)
    passed(f"KEDA's query counts the {HELD} running activities of its queue, until they end")


async def check_drain(client: Client, leaving: Pod) -> None:
    grace = leaving.release.template["spec"]["terminationGracePeriodSeconds"]
    assert grace > int(leaving.settings["gateway"]["drain_timeout"].removesuffix("s"))

    leaving.process.terminate()
    await until("a draining gateway to fail its readiness probe", lambda: not leaving.probe("readiness"), 2)
    assert leaving.probe("liveness"), "Kubernetes would cut the drain short"
    status, _ = await asyncio.gather(asyncio.to_thread(leaving.process.wait, grace), run_jobs(client, "mail", "plain", 6))
    assert status == 0
    await run_jobs(client, "mail", "plain", 6)
    passed("a gateway drains within its grace period, and workflows complete meanwhile and after")


async def check_with_traffic(front: str, gateways: list[Pod], prometheus: Prometheus) -> None:
    client = await Client.connect(front)
    await check_cancelled_poll(client, gateways)
    await be_refused(client)
    await until("KEDA's query to give 0 for a queue with no worker", lambda: prometheus.values(KEDA_QUERY) == [0])

    async with worker(client, "orders"), worker(client, "mail"):
        await check_keda_query(client, prometheus)
        await run_jobs(client, "mail", "flaky", 15)
        assert all(gateway.metric("evenkeel_fleet_tasks_total") for gateway in gateways), "a gateway got no task"
        await asyncio.to_thread(prometheus.check_dashboard)
        await check_drain(client, gateways[0])
