"""Sleeping that behaves like work on shared cores."""

import asyncio
import contextlib
import time


class Processor:
    """Makes tasks sleep as if they shared its cores equally. With no cores, tasks do not slow each other."""

    def __init__(self, cores: int, speed: float) -> None:
        self._cores = cores
        self._speed = speed
        self._running = 0
        # All running tasks advance alike, so one count of the seconds of work done serves them all.
        self._progress = 0.0
        self._updated = time.monotonic()
        self._changed = asyncio.Event()

    async def run(self, seconds: float) -> None:
        """Return once the task has had this many seconds of a core."""
        self._add_running(1)
        try:
            finish = self._progress + seconds
            while self._progress < finish:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout((finish - self._progress) / self._rate()):
                        await self._changed.wait()
                self._advance()
        finally:
            self._add_running(-1)

    def _rate(self) -> float:
        if self._cores == 0 or self._running <= self._cores:
            return self._speed
        return self._speed * self._cores / self._running

    def _advance(self) -> None:
        now = time.monotonic()
        self._progress += (now - self._updated) * self._rate()
        self._updated = now

    def _add_running(self, count: int) -> None:
        self._advance()
        self._running += count
        # The rate has changed, so the sleepers must work out their ends again.
        self._changed.set()
        self._changed = asyncio.Event()
