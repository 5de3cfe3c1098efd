"""What a case is, and what a run of it leaves to be measured."""

import asyncio
import enum
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from gateway import Gateway
from group import Group
from load import Outcome, Traffic
from temporalio.client import Client
from workers import Worker, WorkerPlan


class Variant(enum.Enum):
    STOCK = "stock"
    TUNED = "tuned"
    GATEWAY = "gateway"
    GROUP = "group"


@dataclass
class Run:
    """One variant of a case, on a queue of its own. Marks are the wall times at which its script did things."""

    case: "Case"
    variant: Variant
    queue: str
    client: Client
    gateway: Gateway | None
    group: Group | None
    workers: list[Worker]
    scale: float
    start: float = 0
    marks: dict[str, float] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)

    async def until(self, second: float) -> None:
        await asyncio.sleep(self.start + second * self.scale - time.time())

    def mark(self, name: str) -> None:
        self.marks[name] = time.time()


@dataclass(frozen=True)
class Goal:
    """A bound on the group's figure, or else the gateway's. With a rival, it is a multiple of the rival's figure."""

    bound: float
    rival: Variant | None = None
    at_least: bool = False

    def is_met(self, values: Mapping[Variant, float]) -> bool:
        bound = self.bound * values[self.rival] if self.rival else self.bound
        if not math.isfinite(bound):
            # A rival that lost a task gives nothing to compare with.
            return False
        value = values[Variant.GROUP if Variant.GROUP in values else Variant.GATEWAY]
        return value >= bound if self.at_least else value <= bound

    def __str__(self) -> str:
        return f"{'>=' if self.at_least else '<='} {self.bound:.3g}" + (f" x {self.rival.value}" if self.rival else "")


@dataclass(frozen=True)
class Figure:
    name: str
    measure: Callable[[Run], float]
    goal: Goal | None = None


@dataclass(frozen=True)
class Case:
    name: str
    workers: list[WorkerPlan]
    traffic: Traffic
    figures: list[Figure]
    variants: tuple[Variant, ...] = (Variant.STOCK, Variant.GATEWAY)
    # This acts on the fleet while the traffic flows.
    script: Callable[[Run], Awaitable[None]] | None = None
    settings: str = ""
    # Temporal's dynamic configuration. A case with any has a server of its own.
    server_settings: tuple[str, ...] = ()
    keeps_default_policy: bool = False
    # The host matches the tasks itself, with no Temporal behind it.
    is_embedded: bool = False
    timeout_s: float = 120
