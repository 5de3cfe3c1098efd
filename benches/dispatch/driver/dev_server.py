"""Temporal's dev server."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from processes import call, free_port, running, wait_until_ready
from temporalio.client import Client

# Newer servers grant eager activities by default, and a limit has to hold with them.
SETTINGS = ["activity.enableStandalone=true", "system.enableActivityEagerExecution=true"]


def address_of(client: Client) -> str:
    return client.service_client.config.target_host


async def create_nexus_endpoint(client: Client, queue: str) -> None:
    """Create an endpoint with the name of the queue that serves it."""
    await call([os.environ["EVENKEEL_TEMPORAL"], "operator", "nexus", "endpoint", "create", f"--address={address_of(client)}",
                f"--name={queue}", "--target-namespace=default", f"--target-task-queue={queue}"])


@contextlib.asynccontextmanager
async def dev_server(logs: Path, settings: tuple[str, ...]) -> AsyncIterator[Client]:
    """Start a server, and give a client that talks straight to it."""
    temporal = os.environ["EVENKEEL_TEMPORAL"]
    port = free_port()
    address = f"127.0.0.1:{port}"
    command = [temporal, "server", "start-dev", "--headless", "--log-level=error", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--dynamic-config-value={setting}" for setting in (*SETTINGS, *settings)]
    log = logs / f"temporal-{port}.log"
    async with running(command, log) as process:
        await wait_until_ready("the dev server", process, lambda: call([temporal, "workflow", "count", f"--address={address}"]))
        yield await Client.connect(address)
    if any("store-operation" in line and "deadline exceeded" in line for line in log.read_text(errors="replace").splitlines()):
        print("warning: the dev server was overloaded and may have lost attempts, so distrust these figures", file=sys.stderr)
