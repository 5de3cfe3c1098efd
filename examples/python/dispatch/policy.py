"""A dispatch policy that gives each task to the worker that has the fewest, up to a set number."""

from componentize_py_types import Err
from rule import Settings, next_floor, parse_settings, rank
from wit_world import exports
from wit_world.exports.dispatch import Answer, Decision, Description, Event_Started, Memory, Observation
from wit_world.imports import host

NAME = "fewest-tasks"
# Raise the number when memory changes its meaning, so that the next upload starts empty.
MEMORY_LAYOUT = f"{NAME}/1"


class Dispatch(exports.Dispatch):
    # Any call may run on any instance, so all other state belongs in memory.
    settings = Settings()

    def describe(self) -> Description:
        return Description(name=NAME, memory_layout=MEMORY_LAYOUT)

    def configure(self, settings: str) -> None:
        try:
            # On the class, because componentize-py need not reuse this object.
            Dispatch.settings = parse_settings(settings)
        except ValueError as error:
            raise Err(str(error)) from error

    def decide(self, seen: Observation, memory: Memory) -> Answer:
        worker = seen.worker
        if worker.in_flight >= self.settings.tasks and not memory.worker:
            host.log(f"{host.current_names().identity} has reached {self.settings.tasks} tasks")
            memory = Memory(fleet=memory.fleet, worker=b"\x01")

        floor = seen.fleet.floor
        if isinstance(seen.event, Event_Started):
            task = seen.event.value
            floor = next_floor(floor, task_wait_ms=task.task_wait_ms, poll_wait_ms=task.poll_wait_ms)

        decision = Decision(
            rank=rank(in_flight=worker.in_flight, recent_failures=worker.recent_failures),
            rank_step=1.0,
            limit=self.settings.tasks,
            fleet_limit=None,
            floor=floor,
        )
        return Answer(decision, memory)
