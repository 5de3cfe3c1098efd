"""A poller policy that stops each pool from growing past a set number of pollers."""

from componentize_py_types import Err
from rule import Settings, parse_settings, should_withhold
from wit_world import exports
from wit_world.exports.poller import Answer, Memory, Observation, Verdict_Forward, Verdict_Withhold
from wit_world.imports import host
from wit_world.imports.types import Description

NAME = "ceiling"
# Raise the number when memory changes its meaning, so that the next upload starts empty.
MEMORY_LAYOUT = f"{NAME}/1"


class Poller(exports.Poller):
    # Any call may run on any instance, so all other state belongs in memory.
    settings = Settings()

    def describe(self) -> Description:
        return Description(name=NAME, memory_layout=MEMORY_LAYOUT)

    def configure(self, settings: str) -> None:
        try:
            # On the class, because componentize-py need not reuse this object.
            Poller.settings = parse_settings(settings)
        except ValueError as error:
            raise Err(str(error)) from error

    def decide(self, seen: Observation, memory: Memory) -> Answer:
        pool = seen.pool
        if not should_withhold(
            self.settings,
            proposed=seen.proposed,
            reported_target=pool.reported_target,
            sent_since_report=pool.sent_since_report,
        ):
            return Answer(Verdict_Forward(), pool.weight, memory)

        withheld = memory.pool[0]
        if withheld == 0:
            host.log(f"{host.current_names().identity} has reached {self.settings.pollers} pollers")
        return Answer(Verdict_Withhold(), pool.weight, Memory(fleet=memory.fleet, pool=(withheld + 1, 0, 0, 0)))
