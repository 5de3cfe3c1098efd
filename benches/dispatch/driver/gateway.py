"""A gateway process, and the commands that an operator gives it."""

import asyncio
import contextlib
import json
import urllib.request
from asyncio.subprocess import Process
from pathlib import Path

from processes import call, free_port, running, wait_until_ready

LEAST_LOADED = "builtin:least-loaded"


class Gateway:
    """Each run has a gateway of its own, as runs differ in their settings and one restarts it."""

    _process: Process

    def __init__(self, binary: str, upstream: str | None, directory: Path, policy: str,
                 cleanup: contextlib.AsyncExitStack, flags: tuple[str, ...] = ()) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.admin_port = free_port()
        self._admin = f"127.0.0.1:{self.admin_port}"
        self._flags = flags
        self._binary = binary
        self._upstream = upstream
        self._directory = directory
        self._policy = policy
        self._cleanup = cleanup
        self._host_flags = [f"--admin={self._admin}", f"--data-dir={directory / 'data'}"]

    async def start(self) -> None:
        command = [self._binary, "serve", f"--listen={self.address}", *self._host_flags, *self._flags]
        if self._upstream:
            # A lone gateway takes no new call while it drains, so the docs advise a short timeout.
            command += [f"--upstream={self._upstream}", "--set=gateway.drain_timeout=5s"]
        self._process = await self._cleanup.enter_async_context(running(command, self._directory / "gateway.log"))
        await wait_until_ready("the gateway", self._process, lambda: asyncio.to_thread(self._check_ready))

    async def restart(self) -> None:
        self._process.terminate()
        await asyncio.wait_for(self._process.wait(), 30)
        await self.start()

    def kill(self) -> None:
        self._process.kill()

    async def command(self, *words: str) -> bytes:
        return await call([self._binary, *words, *self._host_flags])

    async def revision(self) -> int:
        return int(json.loads(await self.command("policy", "status", "--json"))["revision"])

    async def upload_tenant_rate(self, rate: float) -> None:
        path = self._directory / "tenants.toml"
        path.write_text(f"rate = {rate}\nburst = {rate}\n")
        await self.command("policy", "upload", "builtin:fair-tenants", f"--settings={path}")

    async def upload_policy(self, settings: str) -> None:
        """Upload the policy under test. The settings are least-loaded's, so any other policy goes without."""
        flags = []
        if settings and self._policy == LEAST_LOADED:
            path = self._directory / "settings.toml"
            path.write_text(settings)
            flags.append(f"--settings={path}")
        await self.command("policy", "upload", self._policy, *flags)

    def _check_ready(self) -> None:
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        without_proxy.open(f"http://{self._admin}/readyz", timeout=2).close()
