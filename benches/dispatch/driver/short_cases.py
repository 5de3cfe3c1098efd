"""The cases for CI. They count tasks and time nothing, so that a busy machine does not fail them."""

import contextlib
from datetime import timedelta

import measures
from cases import FLEET_LIMIT, GATEWAY_ONLY, WITHIN_FLEET_LIMIT
from dev_server import create_nexus_endpoint
from load import Traffic
from model import Case, Figure, Goal, Run, Variant
from temporalio.client import WorkflowFailureError
from workers import WorkerPlan


async def call_nexus(run: Run) -> None:
    await create_nexus_endpoint(run.client, run.queue)
    with contextlib.suppress(WorkflowFailureError):
        echoed = await run.client.execute_workflow(
            "OneOperation", run.queue, id=f"{run.queue}-nexus", task_queue=run.queue, execution_timeout=timedelta(seconds=60))
        if echoed == run.queue:
            run.mark("echoed")


async def fail_throughout(run: Run) -> None:
    run.workers[0].tell("fail")
    # A policy has to see some failures before it can act on them.
    await run.until(3)
    run.mark("noticed")
    await run.until(12)
    run.mark("end")


SHORT_CASES = [
    Case(
        name="short-limit",
        # With no limit about five of these tasks would run at once, and the workflows' would be eager.
        workers=[WorkerPlan(cores=0, workflows=True)] * 2,
        traffic=Traffic(rate=8, duration_s=5, work=lambda _: 0.6, workflow_share=0.5),
        variants=GATEWAY_ONLY,
        script=call_nexus,
        settings=FLEET_LIMIT,
        timeout_s=20,
        figures=[
            WITHIN_FLEET_LIMIT,
            Figure("Nexus operations answered", lambda run: int("echoed" in run.marks), Goal(1, at_least=True)),
        ],
    ),
    Case(
        name="short-failing",
        workers=[WorkerPlan()] * 3,
        traffic=Traffic(rate=8, duration_s=12, work=lambda _: 0.1),
        variants=GATEWAY_ONLY,
        script=fail_throughout,
        timeout_s=20,
        figures=[
            Figure("its attempts, % (stock: 33)", lambda run: measures.first_worker_percent(run, "noticed", "end"), Goal(20)),
        ],
    ),
    Case(
        name="short-group",
        workers=[WorkerPlan(cores=0, workflows=True)] * 2,
        traffic=Traffic(rate=8, duration_s=5, work=lambda _: 0.6, workflow_share=0.5),
        variants=(Variant.GROUP,),
        settings=FLEET_LIMIT,
        timeout_s=20,
        figures=[WITHIN_FLEET_LIMIT],
    ),
    Case(
        name="short-embedded",
        workers=[WorkerPlan(cores=0)] * 2,
        traffic=Traffic(rate=8, duration_s=5, work=lambda _: 0.6),
        variants=GATEWAY_ONLY,
        settings=FLEET_LIMIT,
        is_embedded=True,
        timeout_s=20,
        figures=[WITHIN_FLEET_LIMIT],
    ),
]
