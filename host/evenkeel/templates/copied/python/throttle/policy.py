"""A throttle policy that lists each namespace with too many pending tasks, until it has calmed down."""

from componentize_py_types import Err
from rule import Settings, parse_settings, tick
from wit_world import exports
from wit_world.exports.throttle import Answer, Memory, Observation
from wit_world.imports.types import Description

NAME = "long-queue"
# Raise the number when memory changes its meaning, so that the next upload starts empty.
MEMORY_LAYOUT = f"{NAME}/1"


class Throttle(exports.Throttle):
    # Any call may run on any instance, so all other state belongs in memory.
    settings = Settings()

    def describe(self) -> Description:
        return Description(name=NAME, memory_layout=MEMORY_LAYOUT)

    def configure(self, settings: str) -> None:
        try:
            # On the class, because componentize-py need not reuse this object.
            Throttle.settings = parse_settings(settings)
        except ValueError as error:
            raise Err(str(error)) from error

    def decide(self, seen: Observation, memory: Memory) -> Answer:
        listed, namespaces = tick(self.settings, seen.namespaces, memory.namespaces)
        return Answer(listed, Memory(shared=memory.shared, namespaces=namespaces))
