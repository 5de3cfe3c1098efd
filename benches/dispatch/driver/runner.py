"""Sets runs up, and performs as many at once as the dev server can bear."""

import asyncio
import contextlib
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from dev_server import address_of, dev_server
from gateway import Gateway
from group import Group
from load import Submitter
from model import Case, Run, Variant
from temporalio.client import Client
from workers import ready_worker

# The dev server spends about 20 ms of CPU on an activity, so above this rate it would be what is measured.
MAX_RATE = 30
# Workers are given this long to open their polls before the first task.
SETTLE_S = 3
# A shrunken run has shorter timeouts, but its tasks are as long as ever.
MIN_TIMEOUT_S = 20


@dataclass(frozen=True)
class Trial:
    case: Case
    variant: Variant


def batches(cases: list[Case]) -> list[list[Trial]]:
    """Group the trials. A case's variants run together, and so meet the same noise, unless it has a burst."""
    shared: list[list[Trial]] = []
    alone: list[list[Trial]] = []
    for case in cases:
        trials = [Trial(case=case, variant=variant) for variant in case.variants]
        if case.traffic.burst:
            alone += [[trial] for trial in trials]
            continue
        if case.server_settings:
            alone.append(trials)
            continue
        for batch in shared:
            if sum(trial.case.traffic.rate for trial in batch + trials) <= MAX_RATE:
                batch += trials
                break
        else:
            shared.append(trials)
    return shared + alone


@dataclass(frozen=True)
class Runner:
    sdk: str
    evenkeel: str
    policy: str
    seed: int
    scale: float
    logs: Path

    async def run_batch(self, trials: list[Trial]) -> list[Run]:
        """Each batch has a new server, so that it inherits no history or backlog."""
        print(f"{self.sdk}: {', '.join(f'{trial.case.name} ({trial.variant.value})' for trial in trials)}", file=sys.stderr)
        async with contextlib.AsyncExitStack() as cleanup:
            client = await cleanup.enter_async_context(dev_server(self.logs, trials[0].case.server_settings))
            # No traffic flows until every process is up, as starting one takes much CPU.
            async with asyncio.TaskGroup() as group:
                runs = [group.create_task(self._set_up(trial, client, cleanup)) for trial in trials]
            async with asyncio.TaskGroup() as group:
                for run in runs:
                    group.create_task(self._perform(run.result()))
            return [run.result() for run in runs]

    async def _set_up(self, trial: Trial, client: Client, cleanup: contextlib.AsyncExitStack) -> Run:
        case = trial.case
        queue = f"{case.name}-{self.sdk}-{trial.variant.value}"
        directory = self.logs / queue
        directory.mkdir()
        address = address_of(client)
        gateway = None
        if trial.variant is Variant.GATEWAY:
            upstream = None if case.is_embedded else address
            gateway = Gateway(binary=self.evenkeel, upstream=upstream, directory=directory, policy=self.policy, cleanup=cleanup)
            await gateway.start()
            if not case.keeps_default_policy:
                await gateway.upload_policy(case.settings)
            address = gateway.address
            if case.is_embedded:
                client = await Client.connect(address)

        group = None
        if trial.variant is Variant.GROUP:
            group = Group(binary=self.evenkeel, upstream=address, directory=directory, policy=self.policy, cleanup=cleanup)
            await group.start()
            gateway = group.members[0]
            await gateway.upload_policy(case.settings)
            await group.wait_until_in_sync()
            address = group.address

        workers = []
        for index, plan in enumerate(case.workers):
            flags = ["--address", address, "--queue", queue, *plan.flags(tuned=trial.variant is Variant.TUNED)]
            workers.append(await cleanup.enter_async_context(ready_worker(self.sdk, f"{queue}-{index}", flags, directory)))
        return Run(case=case, variant=trial.variant, queue=queue, client=client, gateway=gateway, group=group,
                   workers=workers, scale=self.scale)

    async def _perform(self, run: Run) -> None:
        case = run.case
        submitter = Submitter(run.client, run.queue, max(MIN_TIMEOUT_S, case.timeout_s * self.scale))
        async with asyncio.TaskGroup() as group:
            followers = [group.create_task(worker.follow()) for worker in run.workers]
            for worker, plan in zip(run.workers, case.workers, strict=True):
                if not plan.late:
                    worker.tell("start")
            await asyncio.sleep(SETTLE_S)

            run.start = time.time()
            load = group.create_task(submitter.submit(case.traffic.arrivals(self.seed, self.scale), run.start))
            if case.script:
                await case.script(run)
            await load
            for follower in followers:
                follower.cancel()
        run.outcomes = submitter.outcomes
