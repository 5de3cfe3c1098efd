"""The policy's logic. It imports no generated bindings, so it runs and is tested anywhere."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

LARGEST_SETTING = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    pending: int = 100
    """How many waiting tasks get a namespace listed."""
    calm_ticks: int = 5
    """How many ticks in a row under that limit release it."""


class Namespace(Protocol):
    """The fields read here. The contract's `namespace` record has more."""

    id: str
    pending: int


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


def tick(settings: Settings, namespaces: Sequence[Namespace], memory: Sequence[bytes]) -> tuple[list[str], list[bytes]]:
    """Returns the ids to list, worst first, and each namespace's next memory."""
    # A lone namespace has nobody to yield to.
    if len(namespaces) < 2:
        return [], [b"" for _ in namespaces]

    updated = [next_memory(settings, namespace.pending, old) for namespace, old in zip(namespaces, memory, strict=True)]
    listed = [namespace for namespace, held in zip(namespaces, updated, strict=True) if held]
    listed.sort(key=lambda namespace: namespace.pending, reverse=True)
    return [namespace.id for namespace in listed], updated


def next_memory(settings: Settings, pending: int, memory: bytes) -> bytes:
    """A listed namespace remembers its calm ticks in a row. Any other has empty memory."""
    if pending >= settings.pending:
        return encode(0)
    if not memory:
        return b""
    calm = decode(memory) + 1
    return encode(calm) if calm < settings.calm_ticks else b""


def encode(calm: int) -> bytes:
    return calm.to_bytes(4, "big")


def decode(memory: bytes) -> int:
    return int.from_bytes(memory, "big")
