"""Worker processes of any of the SDKs, and the attempts that they report."""

import asyncio
import contextlib
import json
import math
import os
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from processes import START_TIMEOUT_S, BenchError, running

SDKS = ["python", "go", "java"]


@dataclass(frozen=True)
class WorkerPlan:
    """With no cores a worker's tasks only wait. A late worker polls only once its case starts it."""

    cores: int = 1
    speed: float = 1
    autoscale: int = 0
    workflows: bool = False
    late: bool = False

    def flags(self, *, tuned: bool) -> list[str]:
        flags = ["--cores", str(self.cores), "--speed", str(self.speed)]
        if tuned:
            flags += ["--slots", str(self.cores)]
        if self.autoscale:
            flags += ["--autoscale", str(self.autoscale)]
        if self.workflows:
            flags.append("--workflows")
        return flags


@dataclass
class Attempt:
    """One attempt as its worker saw it, in wall time."""

    task: str
    number: int
    started: float
    ended: float = math.inf
    failed: bool = False


@dataclass
class Worker:
    identity: str
    process: Process
    attempts: list[Attempt] = field(default_factory=list)

    def tell(self, command: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{command}\n".encode())

    async def follow(self) -> None:
        """Collect the worker's attempts until cancelled."""
        assert self.process.stdout
        unfinished: dict[tuple[str, int], Attempt] = {}
        async for line in self.process.stdout:
            event = json.loads(line)
            key = (event["task"], event["attempt"])
            if event["event"] == "start":
                unfinished[key] = Attempt(task=event["task"], number=event["attempt"], started=event["at"])
                self.attempts.append(unfinished[key])
            else:
                attempt = unfinished.pop(key)
                attempt.ended = event["at"]
                attempt.failed = event["outcome"] == "failed"
        raise BenchError(f"worker {self.identity} exited early")


def program(sdk: str) -> list[str]:
    if sdk == "go":
        return [os.environ["EVENKEEL_GO_WORKER"]]
    if sdk == "java":
        # A dozen JVMs that each optimise their code would take the cores from the server.
        return [os.environ["EVENKEEL_JAVA"], "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m",
                "-cp", os.environ["EVENKEEL_JAVA_WORKER"], "evenkeel.Main"]
    return [sys.executable, "-B", str(Path(__file__).parent.parent / "python" / "worker.py")]


@contextlib.asynccontextmanager
async def ready_worker(sdk: str, identity: str, flags: list[str], logs: Path) -> AsyncIterator[Worker]:
    """Give a worker that has loaded its SDK and waits to be told to start."""
    async with running([*program(sdk), "--identity", identity, *flags], logs / f"{identity}.log", piped=True) as process:
        assert process.stdout
        if not await asyncio.wait_for(process.stdout.readline(), START_TIMEOUT_S):
            raise BenchError(f"worker {identity} did not start")
        yield Worker(identity=identity, process=process)
