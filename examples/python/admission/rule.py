"""The policy's logic. It imports no generated bindings, so it runs and is tested anywhere."""

import json
from dataclasses import dataclass, fields

LARGEST_SETTING = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    rate: int = 50
    """The calls that add work, for each tenant and second."""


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


def tenant_of(*, team: str | None, namespace: str) -> str:
    """A call that names no team belongs to its namespace, so leaving the header out escapes no limit."""
    return team.lower() if team else namespace
