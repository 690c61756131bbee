# SPDX-License-Identifier: GPL-2.0
"""Node.js under `finloop run`, beside the same Node alone."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import goals
from .cases import RING, Case, Contender, Target
from .compare import Result, compare
from .lab import BLOCKS, LOAD_CORE, SERVER_CORE, Failure, Figures, Lab, Unavailable, fill_blocks
from .mounts import file_system

SCRIPT = Path(__file__).resolve().parent.parent / "node.js"
ALONE = "Node alone"
ROUNDS, ROUND_MS, WARM_UP_MS = 9, 80, 300
HTTP_ROUNDS = 7  # wrk cannot run for less than a second
STREAM_SIZE = 10_000_000
LARGE_SIZE, LARGE_FILES = 64 << 10, 64  # as in node.js
TIE = 0.9
# From this version on, fs.readFile is one job on the pool, and makes no call that can be taken.
READ_FILE_IS_ONE_JOB = 26


@dataclass(frozen=True)
class Node:
    path: str
    version: str
    libuv: str


GROUPS = {"handed": goals.NODE_HANDED, "twocpus": goals.NODE_SERVER, "depths": goals.NODE_DEPTHS}


@dataclass(frozen=True)
class Load:
    kind: str
    depth: int
    title: str
    times: float = 0  # a target of its own, besides those of its groups
    groups: tuple[str, ...] = ()
    overlay: bool = False

    @property
    def key(self) -> str:
        place = "-overlay" if self.overlay else "-twocpus" if "twocpus" in self.groups else ""
        return f"node-{self.kind}-{self.depth}{place}"

    @property
    def words(self) -> set[str]:
        return {*self.key.split("-"), *self.groups}


def by_depth(kind: str, title: str, times: float = 0, *groups: str) -> list[Load]:
    """The target and the groups are for depth 1."""
    deeper = (2, 4, 8, 12, 16, 32, 64)
    return [
        Load(kind, 1, f"{title}, depth 1", times, ("depths", *groups)),
        *(Load(kind, depth, f"{title}, depth {depth}", groups=("depths",)) for depth in deeper),
    ]


LOADS = [
    *by_depth("readfile", "readFile of 4 KiB", 4),
    *by_depth("stat", "stat", 3),
    *by_depth("write", "write of 4 KiB", 0, "handed"),
    Load("readfile64k", 1, "readFile of 64 KiB, depth 1", groups=("handed",)),
    Load("promises", 1, "promises.readFile, depth 1", TIE),
    Load("promises", 64, "promises.readFile, depth 64", 1.5),
    Load("stream", 1, "chunks of a 10 MB stream", TIE),
    Load("http", 64, "HTTP with a readFile, on one CPU", 1.6),
    Load("http", 64, "HTTP with a readFile, on two CPUs", groups=("twocpus",)),
    Load("hashes", 1, "readFile behind four hashes"),
    Load("readfile", 1, "readFile on an overlay, depth 1", groups=("handed",), overlay=True),
    Load("readfile", 64, "readFile on an overlay, depth 64", groups=("depths",), overlay=True),
    Load("hashes", 1, "readFile on an overlay, behind four hashes", overlay=True),
]


def choose_loads(word: str) -> list[Load]:
    """The word is a load's key, or "node" and then in any order the words that loads must have."""
    loads = [load for load in LOADS if load.key == word]
    loads = loads or [load for load in LOADS if set(word.split("-")) <= load.words]
    if not loads:
        raise Failure(f"{word} is not a case: choose from {', '.join(load.key for load in LOADS)}")
    return loads


def identify(lab: Lab, name: str) -> Node:
    path = shutil.which(os.path.expanduser(name))
    if not path:
        raise Failure(f"{name}, in NODES, is not a program")
    path = os.path.abspath(path)
    answer = lab.output(
        f"{path} -p [process.versions.node,process.versions.uv,"
        "process.config.variables.node_shared_libuv].join()"
    )
    version, libuv, shared = answer.strip().split(",")
    if shared != "true":
        raise Failure(f"{name}, in NODES, has libuv linked statically: see docs/benchmarks.md")
    return Node(path, version, libuv)


def find_nodes(lab: Lab) -> list[Node]:
    return [identify(lab, name) for name in os.environ.get("NODES", "").replace(",", " ").split()]


def targets(node: Node, load: Load) -> list[Target]:
    uses_read_file = load.kind in ("readfile", "readfile64k", "http", "hashes")
    out_of_reach = uses_read_file and int(node.version.split(".")[0]) >= READ_FILE_IS_ONE_JOB
    if load.kind == "hashes":
        return [] if out_of_reach else [Target("waited_percent", None, 0)]
    if out_of_reach:
        return [Target("rate", ALONE, TIE)]
    own = [Target("rate", ALONE, load.times)] if load.times else []
    return own + [target for group in load.groups for target in GROUPS[group].targets(ALONE)]


@contextmanager
def running(lab: Lab, command: str, load: Load, quick: bool) -> Iterator[Callable[[Lab], Figures]]:
    """One process makes all of a contender's rounds, since its code is compiled as it runs."""
    is_server = load.kind == "http"
    command += f" {SCRIPT} {load.kind} {load.depth}"
    is_pinned = is_server and "twocpus" not in load.groups
    with lab.start(command, SERVER_CORE if is_pinned else None) as process:

        def read_line() -> str:
            assert process.stdout and process.stderr
            line: str = process.stdout.readline()
            if not line:
                raise Failure(f"{command}: {process.stderr.read().strip() or process.wait()}")
            return line.strip()

        def run_for(duration_ms: int) -> Figures:
            print(duration_ms, file=process.stdin, flush=True)
            figures: Figures = json.loads(read_line())
            return figures

        def run_wrk() -> Figures:
            run_for(0)
            said = lab.output(f"wrk -t1 -c{load.depth} -d1s http://127.0.0.1:{port}/", LOAD_CORE)
            figures = run_for(0)
            rate = re.search(r"Requests/sec: *([\d.]+)", said)
            if not rate or not float(rate[1]) or re.search("Non-2xx|Socket errors", said):
                raise Failure(f"wrk: {said}")
            return figures | {"rate": float(rate[1])}

        def run(duration_ms: int) -> Figures:
            return run_wrk() if is_server else run_for(duration_ms)

        try:
            port = read_line() if is_server else ""
            if not quick:
                run(WARM_UP_MS)
            yield lambda _: run(lab.round_ms if quick else ROUND_MS)
        finally:
            process.kill()


def run_load(lab: Lab, node: Node, load: Load, quick: bool) -> Result:
    with ExitStack() as stack:
        contenders = [
            Contender(name, stack.enter_context(running(lab, command, load, quick)))
            for name, command in ((RING, f"finloop run -- {node.path}"), (ALONE, node.path))
        ]
        case = Case(
            f"{load.key}@{node.version}",
            f"Node {node.version}: {load.title}",
            contenders,
            targets(node, load),
            "p50_us" if load.kind == "hashes" else "rate",
            counts_calls=False,
        )
        rounds = 1 if quick else HTTP_ROUNDS if load.kind == "http" else ROUNDS
        result = compare(lab, case, contenders, rounds)
    return result


def run_nodes(lab: Lab, nodes: list[Node], loads: list[Load], quick: bool) -> Iterator[Result | str]:
    """Yield each result, or a sentence about what could not be measured."""
    if not nodes or not lab.find("finloop"):
        yield "Not measured: it needs the finloop command, and a Node with a shared libuv."
        return
    if not lab.find("wrk"):
        yield "Not measured over HTTP: it needs wrk."
        loads = [load for load in loads if load.kind != "http"]
    (lab.directory / "stream").write_bytes(bytes(STREAM_SIZE))
    for n in range(LARGE_FILES):
        (lab.directory / f"large-{n}").write_bytes(n.to_bytes(4, "little") * (LARGE_SIZE // 4))
    os.sync()
    for node in nodes:
        yield from (run_load(lab, node, load, quick) for load in loads if not load.overlay)
    loads = [load for load in loads if load.overlay]
    if not loads:
        return
    # The matrix has an overlay of its own, which would take the same name.
    own = replace(lab, directory=lab.directory / "node")
    own.directory.mkdir()
    try:
        with file_system(own, "overlay", partial(fill_blocks, count=BLOCKS)) as system:
            for file in system.directory.iterdir():
                file.read_bytes()
            there = replace(lab, directory=system.directory)
            yield from (run_load(there, node, load, quick) for node in nodes for load in loads)
    except Unavailable as reason:
        yield f"Not measured on an overlay: {reason}."
