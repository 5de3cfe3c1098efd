"""The cases that put a group of three gateways beside one gateway."""

import asyncio
import contextlib
import dataclasses
import math
import time
import uuid

import measures
from cases import CASES, NO_CORES, rate_for
from load import Traffic
from model import Case, Figure, Goal, Run, Variant
from temporalio.client import Client
from temporalio.service import RetryConfig, RPCError
from workers import WorkerPlan

BOTH = (Variant.GATEWAY, Variant.GROUP)
NEAR_ONE_GATEWAY = Goal(1.25, Variant.GATEWAY)
LIMIT_OF_FOUR = "max_per_fleet = 4\n"
TENANT_RATE = 5
OFFERED_RATE = 20


def in_group(name: str, figures: list[Figure]) -> Case:
    alone = next(case for case in CASES if case.name == name)
    return dataclasses.replace(alone, name=f"group-{name}", variants=BOTH, figures=figures)


async def flood_with_starts(run: Run) -> None:
    """Offer starts that no worker runs, and mark each one that is admitted once the burst has been spent."""
    assert run.gateway
    await run.gateway.upload_tenant_rate(TENANT_RATE)
    if run.group:
        await run.group.wait_until_in_sync()
    client = await Client.connect((run.group or run.gateway).address, retry_config=RetryConfig(max_retries=1))

    async def start(is_counted: bool) -> None:
        name = f"admitted-{uuid.uuid4()}"
        with contextlib.suppress(RPCError):
            await client.start_workflow("Any", id=name, task_queue=f"{run.queue}-unserved")
            if is_counted:
                run.mark(name)

    began = time.time()
    async with asyncio.TaskGroup() as starts:
        for number in range(OFFERED_RATE * 25):
            await asyncio.sleep(began + number / OFFERED_RATE - time.time())
            starts.create_task(start(is_counted=number >= OFFERED_RATE * 5))


def rate_error_percent(run: Run) -> float:
    rate = sum(name.startswith("admitted-") for name in run.marks) / 20
    return 100 * abs(rate / TENANT_RATE - 1)


async def lose_parts(run: Run) -> None:
    assert run.group
    await run.until(6)
    run.group.kill_store()
    await run.until(14)
    await run.group.start_store()
    await mark_a_calm_time(run, "store")

    run.group.members[2].kill()
    await mark_a_calm_time(run, "kill")

    await run.group.members[2].start()
    for member in run.group.members:
        await member.restart()
    await mark_a_calm_time(run, "restart")


async def mark_a_calm_time(run: Run, name: str) -> None:
    await asyncio.sleep(10)
    run.mark(f"{name} healed")
    await asyncio.sleep(6)
    run.mark(f"{name} end")


def most_when_healed(name: str) -> Figure:
    """There is always a backlog, so the limit is exact only if it is also reached."""
    def error(run: Run) -> float:
        most = measures.most_at_once(run, run.marks[f"{name} healed"], run.marks[f"{name} end"])
        return math.fabs(most - 4)
    return Figure(f"most tasks at once less 4, from 10 s after the {name}", error, Goal(0))


GROUP_CASES = [
    in_group("slow", [Figure("mean, s", measures.mean_latency, NEAR_ONE_GATEWAY),
                      Figure("p99, s", measures.p99_latency, NEAR_ONE_GATEWAY)]),
    in_group("failing", [
        Figure("its attempts while broken, %", lambda run: measures.first_worker_percent(run, "broken", "healed"),
               NEAR_ONE_GATEWAY),
        Figure("its attempts 30-60 s after healing, %", lambda run: measures.first_worker_percent(run, "recovered", "end"),
               Goal(0.8, Variant.GATEWAY, at_least=True)),
    ]),
    Case(
        name="group-limit",
        workers=[NO_CORES] * 4,
        traffic=Traffic(rate=rate_for(load=1.2, cores=4), duration_s=30),
        variants=BOTH,
        settings=LIMIT_OF_FOUR,
        figures=[Figure("most tasks at once", measures.most_at_once, Goal(4)),
                 Figure("throughput, in busy slots", measures.busy_slots, Goal(2, at_least=True))],
    ),
    Case(
        name="group-rate",
        workers=[NO_CORES],
        traffic=Traffic(rate=1, duration_s=5),
        variants=BOTH,
        script=flood_with_starts,
        figures=[Figure("starts admitted, % off 5 a second", rate_error_percent, Goal(15))],
    ),
    Case(
        name="group-faults",
        workers=[WorkerPlan(cores=0, workflows=True)] * 4,
        traffic=Traffic(rate=4.5, duration_s=100, work=lambda _: 1, workflow_share=0.5),
        variants=(Variant.GROUP,),
        script=lose_parts,
        settings=LIMIT_OF_FOUR,
        timeout_s=20,
        figures=[most_when_healed(name) for name in ("store", "kill", "restart")],
    ),
]
