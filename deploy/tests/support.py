"""Processes, ports and waits that the checks share."""

import contextlib
import random
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]

Json = Any
Command = Sequence[str | Path]

_unused_ports = iter(random.sample(range(20_000, 32_000), k=5000))


def free_port() -> int:
    """Return a port that no earlier call has. It is below those that the system gives to outgoing connections."""
    for port in _unused_ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def run(command: Command, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Returns all that the command prints, and fails with that if the command fails."""
    result = subprocess.run(command, env=env, input=stdin, text=True, capture_output=True, timeout=120)
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}"
    return result.stdout + result.stderr


def http(
    url: str, token: str = "", tls: ssl.SSLContext | None = None, body: bytes | None = None, method: str | None = None
) -> tuple[int, str]:
    """Returns the status and the text. The status is 0 if nothing answers."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        with opener.open(urllib.request.Request(url, body, headers, method=method), timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def eventually(what: str, holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.2)


def passed(what: str) -> None:
    print(f"ok: {what}", flush=True)


class Scratch:
    """A temporary folder, and the processes that end with it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def write(self, name: str, text: str) -> Path:
        path = self.path / name
        path.write_text(text)
        return path

    def start(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        with (self.path / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self.processes[name]

    def log(self, name: str) -> str:
        return (self.path / f"{name}.log").read_text(errors="replace")


@contextmanager
def scratch_folder() -> Iterator[Scratch]:
    # By default SIGTERM would skip the clean-up, and leave the servers running.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="evenkeel-deploy-") as path:
        scratch = Scratch(Path(path))
        try:
            yield scratch
        except Exception:
            for name in scratch.processes:
                last_lines = [line[:300] for line in scratch.log(name).splitlines()[-5:]]
                print(f"--- {name}", *last_lines, sep="\n", file=sys.stderr)
            raise
        finally:
            for process in scratch.processes.values():
                process.kill()
                process.wait()
