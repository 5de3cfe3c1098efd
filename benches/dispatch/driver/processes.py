"""Child processes that end with the block that started them."""

import asyncio
import contextlib
import random
import socket
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

START_TIMEOUT_S = 90
_unused_ports = iter(random.sample(range(20_000, 32_000), k=5000))


class BenchError(Exception):
    """The benchmark could not be run, which is not the same as a missed goal."""


def free_port() -> int:
    """Return a port that no earlier call has. It is below those that the system gives to outgoing connections."""
    for port in _unused_ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


@contextlib.asynccontextmanager
async def running(command: list[str], log: Path, *, piped: bool = False) -> AsyncIterator[Process]:
    """Run a command with its output in a log. A piped one has only its errors there."""
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE if piped else DEVNULL, stdout=PIPE if piped else output, stderr=output)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def call(command: list[str], timeout_s: float = 120) -> bytes:
    """Run a command to its end and return its output, or raise with that if it fails."""
    process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), timeout_s)
    except TimeoutError:
        raise BenchError(f"`{' '.join(command)}` took over {timeout_s} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise BenchError(f"`{' '.join(command)}` failed: {output.decode().strip()}")
    return output


async def wait_until_ready(name: str, process: Process, probe: Callable[[], Awaitable[object]]) -> None:
    """Repeat a probe until it does not raise."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(START_TIMEOUT_S):
            while process.returncode is None:
                with contextlib.suppress(OSError, BenchError):
                    await probe()
                    return
                await asyncio.sleep(0.3)
    raise BenchError(f"{name} did not start")
