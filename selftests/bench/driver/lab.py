# SPDX-License-Identifier: GPL-2.0
"""Where rounds run: the files, the servers, and which core each gets."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

Figures = dict[str, float]

BLOCK = 4096
BLOCKS = 1024
MAX_DEPTH = 64  # as in lib/chains.h
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]


class Failure(Exception):
    """A program has failed, or has found wrong data."""


class Unavailable(Exception):
    """This machine cannot give a case what it needs."""


def pattern(size: int, start: int = 0) -> bytes:
    return (bytes(range(251)) * ((start + size) // 251 + 1))[start : start + size]


def fill_blocks(directory: Path, count: int) -> None:
    blocks = [n.to_bytes(4, "little") * (BLOCK // 4) for n in range(count)]
    for n, block in enumerate(blocks):
        (directory / f"small-{n}").write_bytes(block)
    (directory / "large").write_bytes(b"".join(blocks))
    for n in range(MAX_DEPTH):
        written = directory / f"written-{n}"
        written.write_bytes(blocks[n])
        written.chmod(0o666)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


@dataclass
class Server:
    pid: int
    port: int

    def processes(self) -> list[int]:
        """Itself and its workers."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [self.pid, *map(int, children.split())]

    def cpu_ns(self) -> int:
        """The clock is the one that clock_getcpuclockid() gives."""
        return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in self.processes())

    def resident_kib(self) -> int:
        """Workers share most of their pages with the first process, so only their own count."""
        first, *workers = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.processes())
        counts = re.findall(r"^Rss: +(\d+)", first, re.M)
        counts += re.findall(r"^Private_\w+: +(\d+)", "".join(workers), re.M)
        return sum(map(int, counts))


@dataclass
class Lab:
    programs: Path
    directory: Path
    round_ms: int
    confine: Callable[[], object] | None = None  # what a program with no core of its own does first
    wrapper: list[str] = field(default_factory=list)  # the command that programs run under
    counting: bool = field(default=False, init=False)  # system calls, in place of timing

    def fill(self) -> None:
        fill_blocks(self.directory, BLOCKS)
        (self.directory / "written").write_bytes(b"\xff" * BLOCK * BLOCKS)
        os.sync()

    def find(self, name: str) -> str | None:
        own = f"{self.programs}:{self.programs.parent / 'bin'}"
        found = shutil.which(name, path=f"{own}:{os.environ['PATH']}:/usr/sbin")
        return os.path.abspath(found) if found else None

    def start(self, command: str, core: int | None = None) -> "subprocess.Popen[str]":
        """The command may begin with NAME=VALUE words."""
        words = command.split()
        env = dict(os.environ, BENCH_ROUND_MS=str(self.round_ms), FINLOOP_ENGINE="uring")
        env |= {"FINLOOP_WATCHER": "poll", "UV_THREADPOOL_SIZE": "4"}
        env["OPENSSL_CONF"] = os.devnull  # A system's own choice of curves would set a handshake's cost.
        if self.counting:
            env["BENCH_SYSTEM_CALLS"] = "1"
        while "=" in words[0]:
            name, value = words.pop(0).split("=")
            env[name] = value
        confine = self.confine if core is None else partial(os.sched_setaffinity, 0, {core})
        return subprocess.Popen(
            [*self.wrapper, self.find(words[0]) or words[0], *words[1:]],
            cwd=self.directory,
            env=env,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=confine,
        )

    def output(self, command: str, core: int | None = None) -> str:
        with self.start(command, core) as process:
            try:
                output, errors = process.communicate(timeout=120)
            except subprocess.TimeoutExpired as expired:
                raise Failure(f"{command}: still running after 120 s") from expired
            finally:
                process.kill()
        if process.returncode:
            raise Failure(f"{command}: {errors.strip() or process.returncode}")
        return output

    def measure(self, command: str, core: int | None = None) -> Figures:
        figures: Figures = json.loads(self.output(command, core))
        return figures

    @contextmanager
    def server(
        self, command: str, core: int | None = SERVER_CORE, port: int = 0
    ) -> Iterator[Server]:
        """Without a port, the server prints the one that it has picked."""
        with self.start(command, core) as process:
            try:
                assert process.stdout and process.stderr
                port = port or int(process.stdout.readline() or 0)
                while socket_refuses(port):
                    if process.poll() is not None:
                        raise Failure("a server did not start")
                    time.sleep(0.002)
                yield Server(process.pid, port)
            except Failure as failure:
                kill(process)
                said = process.communicate()[1].strip()
                raise Failure(f"{failure}\n{command}: {said}".strip()) from failure
            finally:
                kill(process)


def kill(process: "subprocess.Popen[str]") -> None:
    """With its workers."""
    if process.poll() is None:
        for pid in Server(process.pid, 0).processes():
            os.kill(pid, signal.SIGKILL)
        process.wait()


def socket_refuses(port: int) -> bool:
    with socket.socket() as probe:
        return not port or probe.connect_ex(("127.0.0.1", port)) != 0
