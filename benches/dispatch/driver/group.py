"""Three gateways that share a Valkey server, behind the HAProxy sample."""

import asyncio
import contextlib
import os
from asyncio.subprocess import Process
from pathlib import Path

from gateway import Gateway
from processes import START_TIMEOUT_S, free_port, running, wait_until_ready

MEMBERS = 3
HAPROXY_SAMPLE = Path(__file__).parents[3] / "deploy" / "haproxy.cfg"


class Group:
    """HAProxy sends each call to the next gateway, so every worker spreads its calls over all three."""

    _store: Process

    def __init__(self, binary: str, upstream: str, directory: Path, policy: str, cleanup: contextlib.AsyncExitStack) -> None:
        self._front_port = free_port()
        self.address = f"127.0.0.1:{self._front_port}"
        self._store_port = free_port()
        self._directory = directory
        self._cleanup = cleanup
        self.members = []
        for number in range(1, MEMBERS + 1):
            own = directory / f"gateway-{number}"
            own.mkdir()
            flags = (f"--group=redis://127.0.0.1:{self._store_port}", f"--set=group.member={own.name}")
            self.members.append(Gateway(binary, upstream, own, policy, cleanup, flags))

    async def start(self) -> None:
        await self.start_store()
        await asyncio.gather(*(member.start() for member in self.members))

        places = [f"EVENKEEL_FRONT={self.address}"]
        for number, member in enumerate(self.members, start=1):
            places += [f"EVENKEEL_GATEWAY_{number}={member.address}", f"EVENKEEL_ADMIN_PORT_{number}={member.admin_port}"]
        command = ["env", *places, os.environ["EVENKEEL_HAPROXY"], "-db", "-f", str(HAPROXY_SAMPLE)]
        await self._serve("haproxy", command, self._front_port)

    async def start_store(self) -> None:
        """The store keeps nothing on disk, so it comes back empty."""
        command = [os.environ["EVENKEEL_VALKEY"], "--bind", "127.0.0.1", "--port", str(self._store_port), "--save", ""]
        self._store = await self._serve("valkey", command, self._store_port)

    async def wait_until_in_sync(self) -> None:
        async with asyncio.timeout(START_TIMEOUT_S):
            while len({await member.revision() for member in self.members}) > 1:
                await asyncio.sleep(0.1)

    def kill_store(self) -> None:
        self._store.kill()

    async def _serve(self, name: str, command: list[str], port: int) -> Process:
        async def connect() -> None:
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.close()

        process = await self._cleanup.enter_async_context(running(command, self._directory / f"{name}.log"))
        await wait_until_ready(name, process, connect)
        return process
