# SPDX-License-Identifier: GPL-2.0
"""File calls beside libuv's: by engine, file system, call, depth, cache, user and condition."""

import os
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from . import goals
from .cases import BEST, EPOLL, ON_EPOLL, RING, Case, Contender, Target
from .compare import Result, compare
from .conditions import CONDITIONS, PERIOD_US
from .lab import BLOCKS, Failure, Figures, Lab, Unavailable, fill_blocks
from .mounts import FileSystem, file_system
from .report import short, table

SYSTEMS = ["ext4", "xfs", "tmpfs", "overlay"]
CALLS = ["read", "whole", "stat", "write"]
DEPTHS = ["1", "8", "64"]
WORKS: list[tuple[str, ...]] = [
    (when, f"{us}us") for when in ("before", "after") for us in (10, 20, 50, 100, 500)
]
ENGINES = {RING: "ring", EPOLL: "epoll"}

ROUNDS, PROFILE_MS = 7, 3000
# A round spans many of the scheduler's slices, and of a quota's periods.
ROUND_MS = {"plain": 40, "onecpu": 40, "work": 30, "busy": 100, "quota": 8 * PERIOD_US // 1000}
COLD_BLOCKS = 4096  # as in lib/chains.c
NOBODY = 65534
INLINE_RATES = {"read": 10, "whole": 7, "stat": 4, "write": 10}
LIBUV = "libuv"
# The same engine in the build that AGAINST names. run.sh links its program.
OTHER_BUILD = {engine: f"{engine}, other build" for engine in ENGINES}

LEGEND = """\
Each cell has finloop's rate and CPU over those of libuv as it comes, or for cold files of libuv at its
best settings. The columns are engines and depths. A bold figure misses its target.
"""


@dataclass(frozen=True)
class Cell:
    system: str
    cache: str
    user: str
    call: str
    depth: str
    condition: str = "plain"
    work: tuple[str, ...] = ()  # before or after starting the next call, and for how long

    @property
    def is_handed(self) -> bool:
        """Whether it has the hand-off's targets. A write on tmpfs is held to the inline ones."""
        if self.call == "write":
            return self.system != "tmpfs"
        return self.system == "overlay" and self.call != "stat"

    @property
    def exists(self) -> bool:
        if self.cache == "cold":
            # tmpfs is its own cache, so it is never cold.
            can_be_cold = self.system != "tmpfs" and self.call != "write"
            return can_be_cold and self.condition == "plain" and self.depth != "8"
        if self.condition == "plain":
            return True
        if self.condition == "onecpu":
            return self.system in ("ext4", "overlay")
        is_sample = (self.system, self.call) in (("ext4", "write"), ("overlay", "read"))
        return is_sample and not (self.work and self.depth == "64")

    @property
    def key(self) -> str:
        start = ["matrix", self.system, self.cache, self.user, self.call, self.depth]
        return "-".join([*start, self.condition, *self.work])

    @property
    def words(self) -> set[str]:
        tier = [] if self.cache == "cold" else ["handed" if self.is_handed else "inline"]
        return {*self.key.split("-"), *tier}

    @property
    def peer(self) -> str:
        return BEST if self.cache == "cold" else LIBUV

    def targets(self, engine: str) -> list[Target]:
        if self.cache == "cold":
            goal = goals.COLD
        elif self.condition != "plain":
            goal = goals.BY_CONDITION[self.condition]
        elif self.depth == "64" and self.system in ("ext4", "overlay"):
            goal = goals.DEEP
        elif self.depth != "64" and self.is_handed:
            goal = goals.HANDED_1 if self.depth == "1" else goals.HANDED_8
        elif self.depth == "1":
            floor = goals.INLINE.targets(LIBUV, engine, INLINE_RATES[self.call])
            return floor + goals.NO_SLOWER.targets(OTHER_BUILD[engine], engine)
        else:
            return []
        return goal.targets(self.peer, engine)

    @property
    def arguments(self) -> list[str]:
        has_own_file = self.cache == "cached" and self.call in ("read", "write")
        return [f"{self.call}-own" if has_own_file else self.call, self.depth]

    @property
    def settings(self) -> dict[str, str]:
        found = {"BENCH_COLD": "1"} if self.cache == "cold" else {}
        if self.user == "other":
            found["BENCH_USER"] = str(NOBODY)
        if self.work:
            when, duration = self.work
            found[f"BENCH_WORK_{when.upper()}_US"] = duration.removesuffix("us")
        return found


CELLS = [
    cell
    for system, condition in product(SYSTEMS, CONDITIONS)
    for work in (WORKS if condition == "work" else [()])
    for cache, user, call, depth in product(["cached", "cold"], ["other", "root"], CALLS, DEPTHS)
    if (cell := Cell(system, cache, user, call, depth, condition, work)).exists
]


def choose_cells(word: str) -> list[Cell]:
    """The word is "matrix", and then in any order the values that the cells must have."""
    wanted = set(word.split("-"))
    wanted |= set() if "root" in wanted else {"other"}
    cells = [cell for cell in CELLS if wanted <= cell.words]
    if not cells:
        raise Failure(f"{word} names no cell: docs/benchmarks.md lists the values and their limits")
    return cells


def warm(system: FileSystem) -> None:
    for n in range(BLOCKS):
        (system.directory / f"small-{n}").read_bytes()


def contenders(cell: Cell, system: FileSystem) -> list[Contender]:
    settings = " ".join(f"{name}={value}" for name, value in cell.settings.items())

    def program(name: str, command: str, needs: str = "") -> Contender:
        def run(lab: Lab) -> Figures:
            # The programs drop pages themselves, but cannot drop names and inodes.
            if (cell.cache, cell.call) == ("cold", "stat"):
                system.remount()
            return lab.measure(" ".join([settings, command, *cell.arguments]))

        return Contender(name, run, needs)

    found = [program(LIBUV, "files_libuv pool")]
    for engine, choice in (RING, ""), (EPOLL, ON_EPOLL):
        found.append(program(engine, f"{choice} files_finloop"))
        if os.environ.get("AGAINST"):
            found.append(program(OTHER_BUILD[engine], f"{choice} files_other_build"))
    if cell.cache == "cold":
        mode = "job" if cell.call == "whole" else "pool"
        found.append(program("libuv, SQPOLL", "files_libuv sqpoll", "libuv 1.45"))
        if mode == "job":
            found.append(program("libuv, one job", "files_libuv job"))
        if cell.depth != "1":
            found.append(program("libuv, 16 threads", f"UV_THREADPOOL_SIZE=16 files_libuv {mode}"))
    return found


def entry(result: Result, engine: str, peer: str) -> str:
    def ratio(figure: str) -> str:
        spread = result.attained(Target(figure, peer, 0, engine))
        assert spread
        is_met = all(
            target.is_met(spread.median)
            for target in result.case.targets
            if (target.figure, target.peer, target.ours) == (figure, peer, engine)
        )
        return short(spread.median) if is_met else f"**{short(spread.median)}**"

    return f"{ratio('rate')} / {ratio('cpu_us')}"


@dataclass
class Matrix:
    results: dict[Cell, Result] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was left out, and why

    def table(self, over_other_build: bool) -> str:
        depths = [depth for depth in DEPTHS if any(cell.depth == depth for cell in self.results)]
        columns = list(product(ENGINES, depths))
        heads = [f"{ENGINES[engine]}, {depth}" for engine, depth in columns]
        rows = [["Files", "Cache", "User", "Call", "Condition", *heads]]
        for row in dict.fromkeys(replace(cell, depth="") for cell in self.results):
            rows.append([row.system, row.cache, row.user, row.call, " ".join([row.condition, *row.work])])
            for engine, depth in columns:
                result = self.results.get(replace(row, depth=depth))
                peer = OTHER_BUILD[engine] if over_other_build else row.peer
                rows[-1].append(entry(result, engine, peer) if result else "")
        return table(rows)

    def text(self) -> str:
        parts = [LEGEND, self.table(over_other_build=False)] if self.results else []
        if any(OTHER_BUILD[RING] in result.rounds for result in self.results.values()):
            parts += ["The same over the other build:\n", self.table(over_other_build=True)]
        return "\n".join(parts + [f"{note}\n" for note in dict.fromkeys(self.notes)])


def write_files(directory: Path) -> None:
    fill_blocks(directory, COLD_BLOCKS)


def run_cell(lab: Lab, cell: Cell, system: FileSystem, peers: dict[str, str], quick: bool) -> Result:
    present = [each for each in contenders(cell, system) if each.needs in peers]
    if cell.cache == "cached":
        warm(system)
    targets = [target for engine in ENGINES for target in cell.targets(engine)]
    case = Case(cell.key, cell.key, present, targets, "rate", counts_calls=False)
    round_ms = lab.round_ms if quick else ROUND_MS[cell.condition]
    there = replace(lab, directory=system.directory, round_ms=round_ms)
    with CONDITIONS[cell.condition](there) as confined:
        return compare(confined, case, present, 1 if quick else ROUNDS)


def run_matrix(lab: Lab, cells: list[Cell], peers: dict[str, str], quick: bool) -> Matrix:
    matrix = Matrix()
    if "libuv" not in peers:
        return Matrix(notes=["Not measured: it needs libuv."])
    if "libuv 1.45" not in peers and any(cell.cache == "cold" for cell in cells):
        matrix.notes.append("libuv's best settings leave out SQPOLL, which needs libuv 1.45.")
    for kind in dict.fromkeys(cell.system for cell in cells):
        print(f"The matrix on {kind}", flush=True)
        try:
            with file_system(lab, kind, write_files) as system:
                for cell in (cell for cell in cells if cell.system == kind):
                    try:
                        matrix.results[cell] = run_cell(lab, cell, system, peers, quick)
                    except Unavailable as reason:
                        matrix.notes.append(f"Not measured with {cell.condition}: {reason}.")
        except Unavailable as reason:
            matrix.notes.append(f"Not measured on {kind}: {reason}.")
    return matrix


def profile(lab: Lab, cells: list[Cell], profiler: str) -> None:
    """One long round of finloop, on the engine in FINLOOP_ENGINE."""
    if len(cells) != 1:
        raise Failure(f"a profile needs one cell of the matrix, such as {CELLS[0].key}")
    cell = cells[0]
    command = [*shlex.split(profiler), str(lab.programs / "files_finloop"), *cell.arguments]
    env = {"BENCH_ROUND_MS": str(PROFILE_MS), **os.environ, **cell.settings}
    try:
        with file_system(lab, cell.system, write_files) as system:
            if cell.cache == "cold":
                system.remount()
            else:
                warm(system)
            with CONDITIONS[cell.condition](lab) as there:
                subprocess.run(
                    command, cwd=system.directory, env=env, check=True, preexec_fn=there.confine
                )
    except (Unavailable, OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"{cell.key}: {error}") from error
