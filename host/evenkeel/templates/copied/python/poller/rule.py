"""The policy's logic. It imports no generated bindings, so it runs and is tested anywhere."""

import json
from dataclasses import dataclass, fields

LARGEST_SETTING = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    pollers: int = 50
    """The target at which a pool stops growing."""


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


def should_withhold(settings: Settings, *, proposed: int, reported_target: int, sent_since_report: int) -> bool:
    # A report lags, so a burst would overshoot unless the deltas sent since then count too.
    return proposed > 0 and reported_target + sent_since_report >= settings.pollers
