"""The cases of the full benchmark, each with its goals."""

import asyncio
import random

import measures
from load import MEAN_WORK_S, Traffic, lognormal
from model import Case, Figure, Goal, Run, Variant
from workers import WorkerPlan

ONE_CORE = WorkerPlan()
NO_CORES = WorkerPlan(cores=0)
WITH_TUNED = (Variant.STOCK, Variant.TUNED, Variant.GATEWAY)
GATEWAY_ONLY = (Variant.GATEWAY,)
FLEET_LIMIT = "max_per_fleet = 3\n"

NEAR_STOCK = Figure("mean, s", measures.mean_latency, Goal(1.1, Variant.STOCK))
NONE_TIMES_OUT = Figure("attempts that timed out", measures.timed_out, Goal(0))
WITHIN_FLEET_LIMIT = Figure("most tasks at once", measures.most_at_once, Goal(3))


def rate_for(load: float, cores: float) -> float:
    return load * cores / MEAN_WORK_S


def mixed_waits(rng: random.Random) -> float:
    return rng.choices([0.05, 0.5, 3, 20], weights=[50, 30, 15, 5])[0] * rng.uniform(0.5, 1.5)


async def fail_then_heal(run: Run) -> None:
    run.workers[0].tell("fail")
    run.mark("broken")
    await run.until(40)
    run.workers[0].tell("heal")
    run.mark("healed")
    await run.until(70)
    run.mark("recovered")
    await run.until(100)
    run.mark("end")


async def double_the_fleet(run: Run) -> None:
    await run.until(26)
    for worker, plan in zip(run.workers, run.case.workers, strict=True):
        if plan.late:
            worker.tell("start")


async def drain_then_resume(run: Run) -> None:
    assert run.gateway
    await run.until(10)
    run.mark("draining")
    await run.gateway.command("worker", "drain", run.workers[0].identity, "--wait")
    run.mark("drained")
    await asyncio.sleep(10 * run.scale)
    run.mark("resuming")
    await run.gateway.command("worker", "resume", run.workers[0].identity)
    await run.until(100)
    run.mark("end")


async def mark_the_last_part(run: Run) -> None:
    await run.until(30)
    run.mark("settled")
    await run.until(60)
    run.mark("end")


async def churn(run: Run) -> None:
    assert run.gateway
    await run.until(8)
    await run.gateway.command("policy", "upload", "builtin:pass-through")
    await run.until(16)
    await run.gateway.upload_policy(run.case.settings)
    await run.until(24)
    await run.gateway.command("policy", "pause")
    await run.until(32)
    await run.gateway.command("policy", "resume")
    await run.until(40)
    await run.gateway.restart()


CASES = [
    Case(
        name="slow",
        workers=[WorkerPlan(speed=0.25), ONE_CORE, ONE_CORE, ONE_CORE],
        traffic=Traffic(rate=rate_for(load=0.75, cores=3.25), duration_s=60),
        variants=WITH_TUNED,
        # On stock Temporal the slow worker's tasks pile up, and one can take minutes.
        timeout_s=300,
        figures=[
            Figure("mean, s", measures.mean_latency, Goal(1 / 3, Variant.STOCK)),
            Figure("mean, s", measures.mean_latency, Goal(1.25, Variant.TUNED)),
            Figure("p99, s", measures.p99_latency, Goal(1.25, Variant.TUNED)),
        ],
    ),
    Case(
        name="identical",
        workers=[ONE_CORE] * 4,
        traffic=Traffic(rate=rate_for(load=0.75, cores=4), duration_s=60),
        variants=WITH_TUNED,
        figures=[Figure("mean, s", measures.mean_latency, Goal(1, Variant.TUNED)), Figure("p99, s", measures.p99_latency)],
    ),
    Case(
        name="failing",
        workers=[ONE_CORE] * 4,
        traffic=Traffic(rate=rate_for(load=0.75, cores=3), duration_s=100),
        script=fail_then_heal,
        figures=[
            Figure("its attempts while broken, %", lambda run: measures.first_worker_percent(run, "broken", "healed"), Goal(8)),
            # An even share is 25 %, and chance moves a share of so few tasks by about 3 points.
            Figure("its attempts 30-60 s after healing, %", lambda run: measures.first_worker_percent(run, "recovered", "end"),
                   Goal(20, at_least=True)),
        ],
    ),
    Case(
        name="burst",
        workers=[ONE_CORE, ONE_CORE, WorkerPlan(late=True), WorkerPlan(late=True)],
        traffic=Traffic(rate=rate_for(load=0.75, cores=2), duration_s=20, burst=200),
        script=double_the_fleet,
        figures=[Figure("time to its last result, s", measures.burst_time, Goal(0.8, Variant.STOCK))],
    ),
    Case(name="waiting", workers=[NO_CORES] * 4, traffic=Traffic(rate=8, duration_s=60, work=mixed_waits), figures=[NEAR_STOCK]),
    Case(
        name="light",
        workers=[ONE_CORE] * 4,
        traffic=Traffic(rate=rate_for(load=0.2, cores=4), duration_s=60),
        figures=[NEAR_STOCK],
    ),
    Case(
        name="limit",
        # The tasks only wait and come faster than three slots can take them, so the limit alone sets the throughput.
        workers=[NO_CORES] * 4,
        traffic=Traffic(rate=rate_for(load=1.2, cores=3), duration_s=30),
        settings=FLEET_LIMIT,
        figures=[WITHIN_FLEET_LIMIT, Figure("throughput, in busy slots", measures.busy_slots, Goal(1.5, at_least=True))],
    ),
    Case(
        name="drain",
        workers=[ONE_CORE] * 4,
        # The traffic outlasts the longest drain, which is a poll's deadline.
        traffic=Traffic(rate=rate_for(load=0.75, cores=3), duration_s=100),
        variants=GATEWAY_ONLY,
        script=drain_then_resume,
        timeout_s=60,
        figures=[
            Figure("time to drain, s", lambda run: run.marks["drained"] - run.marks["draining"]),
            Figure("its attempts while drained, %", lambda run: measures.first_worker_percent(run, "drained", "resuming"),
                   Goal(0)),
            Figure("its tasks once resumed", lambda run: measures.starts(run, "resuming", "end")[0], Goal(1, at_least=True)),
            NONE_TIMES_OUT,
        ],
    ),
    Case(
        name="autoscale",
        workers=[WorkerPlan(cores=0, autoscale=initial) for initial in (30, 3, 3)],
        # At a rate that the dev server bears, it would shrink every pool to a poller or two, which leaves nothing to level.
        server_settings=('matching.pollerScalingWaitTime="10s"',),
        traffic=Traffic(rate=15, duration_s=60, work=lognormal(0.05)),
        script=mark_the_last_part,
        keeps_default_policy=True,
        figures=[
            Figure("max/min of tasks, under fair-share", lambda run: measures.max_over_min(run, "settled", "end"), Goal(1.3)),
        ],
    ),
    Case(
        name="churn",
        workers=[ONE_CORE] * 4,
        traffic=Traffic(rate=rate_for(load=0.6, cores=3), duration_s=70),
        variants=GATEWAY_ONLY,
        script=churn,
        settings=FLEET_LIMIT,
        timeout_s=60,
        figures=[NONE_TIMES_OUT, Figure("p99, s", measures.p99_latency)],
    ),
]
