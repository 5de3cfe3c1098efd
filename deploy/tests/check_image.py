"""Builds the Dockerfile's last stage as a folder, and runs it. Start it with scripts/check-image."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from support import REPOSITORY, Command, Scratch, eventually, free_port, http, passed, run, scratch_folder

# This does what an engine does for `--read-only`. It runs in a mount namespace, so the mounts end with the process.
ENTER = """
root=$1 volume=$2 volume_path=$3 user=$4 workdir=$5; shift 5
mount --bind -o ro "$root" "$root"
mount --bind "$volume" "$root$volume_path"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
exec "$(command -v env)" -i $IMAGE_ENV "$(command -v unshare)" --root="$root" --wd="$workdir" \
    --setuid="${user%:*}" --setgid="${user#*:}" "$@"
"""


@dataclass
class Stage:
    root: Path
    workdir: str = "/"
    env: list[str] = field(default_factory=list)
    user: str = "0:0"
    volume: str = ""
    entrypoint: list[str] = field(default_factory=list)
    cmd: list[str] = field(default_factory=list)

    def path(self, inside: str) -> Path:
        return self.root / Path(self.workdir, inside).relative_to("/")


def lines_of(name: str) -> list[str]:
    lines = (REPOSITORY / name).read_text().replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def copy_context(to: Path) -> None:
    patterns = lines_of(".dockerignore")

    def ignored(folder: str, names: list[str]) -> list[str]:
        paths = {name: str(Path(folder, name).relative_to(REPOSITORY)) for name in names}
        return [name for name in names if any(p == f"**/{name}" or fnmatch(paths[name], p) for p in patterns)]

    shutil.copytree(REPOSITORY, to, symlinks=True, ignore=ignored, dirs_exist_ok=True)
    broken = [path for path in to.rglob("*") if not (path.exists() and path.resolve().is_relative_to(to))]
    assert not broken, f"these links lead out of the build context: {broken}"


def copy(arguments: str, stage: Stage, stages: dict[str, Stage]) -> None:
    *flags, source, target = arguments.split()
    options = dict(flag.split("=") for flag in flags)
    if "--from" not in options:
        assert source == ".", f"the check cannot follow COPY {arguments}"
        copy_context(stage.path(target))
        return
    shutil.copytree(stages[options["--from"]].path(source), stage.path(target), symlinks=True, dirs_exist_ok=True)
    run(["chown", "--recursive", options.get("--chown", "0:0"), stage.path(target)])


def build(folder: Path) -> Stage:
    stages: dict[str, Stage] = {}
    stage, base = Stage(folder), ""
    for line in lines_of("Dockerfile"):
        match line.split(maxsplit=1):
            case ["FROM", arguments]:
                base, name = arguments.split()[0], arguments.split()[-1]
                stage = stages[name] = Stage(folder / name)
            case ["WORKDIR", path]:
                stage.workdir = path
                stage.path(".").mkdir(parents=True, exist_ok=True)
            case ["COPY", arguments]:
                copy(arguments, stage, stages)
            case ["RUN", command] if command.startswith("cargo ") and "EVENKEEL_BINARY" in os.environ:
                stage.path("target/release").mkdir(parents=True)
                shutil.copy(os.environ["EVENKEEL_BINARY"], stage.path("target/release/evenkeel"))
            case ["RUN", command]:
                env = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
                subprocess.run(["sh", "-c", command], cwd=stage.path("."), env=env, check=True)
            case ["ENV", pairs]:
                stage.env += shlex.split(pairs)
            case ["USER", user]:
                stage.user = user
            case ["VOLUME", path]:
                stage.volume = path
            case ["ENTRYPOINT", words]:
                stage.entrypoint = json.loads(words)
            case ["CMD", words]:
                stage.cmd = json.loads(words)
            case ["EXPOSE", _]:
                pass
            case _:
                raise AssertionError(f"the check cannot follow {line}")
    assert base == "scratch", "the check can run only an image that has no base"
    return stage


def check_running(image: Stage, scratch: Scratch) -> None:
    volume = scratch.path / "volume"
    run(["cp", "--archive", image.path(image.volume), volume])
    for mount_point in ["/proc", "/dev", "/mnt"]:
        image.path(mount_point).mkdir()
    image.path("/etc/hosts").write_text("127.0.0.1 temporal\n")
    # The last section is a custom one, so that this is no built-in, and the host has to compile it.
    component = (REPOSITORY / "host/engine/builtin/least-loaded.wasm").read_bytes() + b"\x00\x06\x05check"
    image.path("/mnt/policy.wasm").write_bytes(component)
    env = {"PATH": os.environ["PATH"], "IMAGE_ENV": " ".join(image.env)}

    def inside(*arguments: str) -> Command:
        place = [str(image.root), str(volume), image.volume, image.user, image.workdir]
        return ["unshare", "--mount", "sh", "-ec", ENTER, "sh", *place, *image.entrypoint, *arguments]

    assert "Usage:" in run(inside(*image.cmd), env)

    # A second host stands in for Temporal. The gateway is ready only if it can look that name up.
    port, admin = free_port(), f"127.0.0.1:{free_port()}"
    upstream = inside("serve", f"--listen=127.0.0.1:{port}", f"--admin=127.0.0.1:{free_port()}", "--data-dir=upstream")
    scratch.start("upstream", upstream, env)
    serve = inside("serve", f"--upstream=temporal:{port}", f"--listen=127.0.0.1:{free_port()}", f"--admin={admin}")

    def start() -> subprocess.Popen[bytes]:
        process = scratch.start("gateway", serve, env)
        eventually("the gateway", lambda: process.poll() is not None or http(f"http://{admin}/readyz")[0] == 200)
        assert process.poll() is None, "the gateway ended"
        return process

    gateway = start()
    try:
        process_folder = Path(f"/proc/{gateway.pid}")
        assert "\nUid:\t0\t" not in (process_folder / "status").read_text(), "the image runs as root"
        assert os.statvfs(process_folder / "root").f_flag & os.ST_RDONLY
        passed(f"a gateway is ready as user {image.user}, on a read-only root")

        run(inside("policy", "upload", "/mnt/policy.wasm", f"--admin={admin}"), env)
        passed("it compiles an upload")
    finally:
        gateway.terminate()
        status = gateway.wait(30)
    assert status == 0, f"SIGTERM ended the gateway with status {status}"

    start()
    assert "least-loaded" in run(inside("policy", "status", f"--admin={admin}"), env)
    passed("it stops cleanly, and finds the upload on its volume again")


def main() -> None:
    os.umask(0o022)
    with scratch_folder() as scratch:
        image = build(scratch.path.resolve())
        size = sum(path.stat().st_size for path in image.root.rglob("*"))
        passed(f"the steps make a root of {size / 1e6:.0f} MB")
        check_running(image, scratch)


if __name__ == "__main__":
    main()
