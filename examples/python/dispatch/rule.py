"""The policy's logic. It imports no generated bindings, so it runs and is tested anywhere."""

import json
from dataclasses import dataclass, fields

LARGEST_SETTING = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    tasks: int = 50
    """The most tasks that a worker runs at once."""


def parse_settings(text: str) -> Settings:
    """Reads a JSON object. Raises a ValueError that names the first bad setting."""
    given = json.loads(text)
    known = [field.name for field in fields(Settings)]
    for key, value in given.items():
        if key not in known:
            raise ValueError(f"unknown setting `{key}`, expected one of: {', '.join(known)}")
        # Not isinstance, to which True is an int.
        if type(value) is not int or not 1 <= value <= LARGEST_SETTING:
            raise ValueError(f"`{key}` must be a whole number from 1 to {LARGEST_SETTING}, not {json.dumps(value)}")
    return Settings(**given)


def rank(*, in_flight: int, recent_failures: int) -> float:
    # A worker that fails at once would look idle, so its failures count as load.
    return float(in_flight + min(recent_failures, 3))


def next_floor(floor: int, *, task_wait_ms: int, poll_wait_ms: int) -> int:
    """A task that waited longer than its poll shows that too few polls are upstream."""
    return min(floor + 1, LARGEST_SETTING) if task_wait_ms > poll_wait_ms else floor // 2
