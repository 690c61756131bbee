# SPDX-License-Identifier: GPL-2.0
"""File calls beside libuv's: by engine, file system, call, depth, cache and user."""

import os
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from itertools import product

from .cases import EPOLL, ON_EPOLL, RING, Case, Contender
from .compare import Result, compare
from .lab import BLOCKS, Failure, Figures, Lab
from .mounts import FileSystem, Unavailable, file_system
from .report import short, table

SYSTEMS = ["ext4", "xfs", "tmpfs", "overlay"]
CALLS = {"read": "read", "whole": "whole file", "stat": "stat"}
DEPTHS = ["1", "64"]
AXES = [SYSTEMS, ["cached", "cold"], ["root", "other"], list(CALLS), DEPTHS]
ENGINES = {RING: "ring", EPOLL: "epoll"}

ROUNDS, ROUND_MS, PROFILE_MS = 7, 40, 3000
COLD_BLOCKS = 4096  # as in lib/chains.c
NOBODY = 65534
# Over libuv as it comes, for cached files at depth 1.
TARGETS = {"read": 10, "whole": 7, "stat": 4}
OVERLAY_TARGETS = {"read": 1, "whole": 3, "stat": 4}
TIE = 0.85
LIBUV, SQPOLL = "libuv", "libuv, SQPOLL"

LEGEND = f"""\
Each cell has finloop's rate over that of libuv as it comes, and then over that of libuv at its best
settings. A bold figure misses its target. The first figure's targets, for cached files at depth 1,
are {", ".join(map(str, TARGETS.values()))} for read, whole file and stat, and on an overlay \
{", ".join(map(str, OVERLAY_TARGETS.values()))}. The second's is {TIE} in
every cell, which is a tie.
"""


@dataclass(frozen=True)
class Cell:
    system: str
    cache: str
    user: str
    call: str
    depth: str

    @property
    def words(self) -> list[str]:
        return [self.system, self.cache, self.user, self.call, self.depth]

    @property
    def key(self) -> str:
        return "-".join(["matrix", *self.words])

    @property
    def target(self) -> float:
        if self.cache == "cold" or self.depth != "1":
            return 0
        return (OVERLAY_TARGETS if self.system == "overlay" else TARGETS)[self.call]

    @property
    def settings(self) -> dict[str, str]:
        cold = {"BENCH_COLD": "1"} if self.cache == "cold" else {}
        return cold | ({"BENCH_USER": str(NOBODY)} if self.user == "other" else {})


# tmpfs is its own cache, so it is never cold.
CELLS = [Cell(*words) for words in product(*AXES) if words[:2] != ("tmpfs", "cold")]


def choose_cells(word: str) -> list[Cell]:
    """The word is "matrix", and then in any order the values that the cells must have."""
    wanted = set(word.split("-")[1:])
    cells = [cell for cell in CELLS if wanted <= set(cell.words)]
    if not cells:
        axes = "".join(f"[-{'|-'.join(axis)}]" for axis in AXES)
        raise Failure(f"{word} names no cell: write matrix{axes}; tmpfs is never cold")
    return cells


def warm(system: FileSystem) -> None:
    for name in "large", *(f"small-{n}" for n in range(BLOCKS)):
        (system.directory / name).read_bytes()


def contenders(cell: Cell, system: FileSystem) -> list[Contender]:
    settings = " ".join(f"{name}={value}" for name, value in cell.settings.items())

    def program(name: str, command: str, needs: str = "") -> Contender:
        def run(lab: Lab) -> Figures:
            # The programs drop pages themselves, but cannot drop names and inodes.
            if (cell.cache, cell.call) == ("cold", "stat"):
                system.remount()
            return lab.measure(f"{settings} {command} {cell.call} {cell.depth}")

        return Contender(name, run, needs)

    mode = "job" if cell.call == "whole" else "pool"
    found = [
        program(RING, "files_finloop"),
        program(EPOLL, f"{ON_EPOLL} files_finloop"),
        program(LIBUV, "files_libuv pool", "libuv"),
        program(SQPOLL, "files_libuv sqpoll", "libuv 1.45"),
    ]
    if mode == "job":
        found.append(program("libuv, one job", "files_libuv job", "libuv"))
    if cell.cache == "cold" and cell.depth != "1":
        command = f"UV_THREADPOOL_SIZE=16 files_libuv {mode}"
        found.append(program("libuv, 16 threads", command, "libuv"))
    return found


@dataclass
class Matrix:
    results: dict[Cell, Result] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was left out, and why

    def judged(self, cell: Cell, engine: str) -> list[tuple[float, float]]:
        """The cell's two figures, each with its target."""
        result = self.results[cell]
        best = result.advantage(engine, result.best_peer(engine))
        return [(result.advantage(engine, LIBUV), cell.target), (best, TIE)]

    def entry(self, cell: Cell, engine: str) -> str:
        if cell not in self.results:
            return ""
        return " / ".join(
            short(value) if value >= target else f"**{short(value)}**"
            for value, target in self.judged(cell, engine)
        )

    def table(self) -> str:
        columns = [(call, depth) for depth in DEPTHS for call in CALLS]
        rows = [["Files", "Cache", "User", "Engine", *(f"{CALLS[c]}, {d}" for c, d in columns)]]
        for start in dict.fromkeys((cell.system, cell.cache, cell.user) for cell in self.results):
            for engine, name in ENGINES.items():
                entries = [self.entry(Cell(*start, *column), engine) for column in columns]
                rows.append([*start, name, *entries])
        return table(rows)

    def verdicts(self) -> str:
        cells = [self.judged(cell, engine) for cell in self.results for engine in ENGINES]
        rows = [["Target", "Cells", "Met in", ""]]
        for n, title in enumerate(("Cached, at depth 1", "No loss by more than a tie")):
            met = [value >= target for value, target in (cell[n] for cell in cells) if target]
            if met:
                verdict = "met" if all(met) else "**missed**"
                rows.append([title, str(len(met)), str(sum(met)), verdict])
        return table(rows)

    def text(self) -> str:
        parts = [LEGEND, self.table(), self.verdicts()] if self.results else []
        return "\n".join(parts + [f"{note}\n" for note in self.notes])


def run_cell(
    lab: Lab, cell: Cell, system: FileSystem, peers: dict[str, str], rounds: int
) -> Result:
    present = [each for each in contenders(cell, system) if each.needs in peers]
    if cell.cache == "cached":
        warm(system)
    case = Case(cell.key, cell.key, present, headline="rate", counts_calls=False)
    return compare(lab, case, present, rounds)


def run_matrix(lab: Lab, cells: list[Cell], peers: dict[str, str], quick: bool) -> Matrix:
    matrix = Matrix()
    if "libuv" not in peers:
        return Matrix(notes=["Not measured: it needs libuv."])
    if "libuv 1.45" not in peers:
        matrix.notes.append("libuv's best settings leave out SQPOLL, which needs libuv 1.45.")
    for kind in dict.fromkeys(cell.system for cell in cells):
        print(f"The matrix on {kind}", flush=True)
        try:
            with file_system(lab, kind, COLD_BLOCKS) as system:
                round_ms = min(lab.round_ms, ROUND_MS)
                there = replace(lab, directory=system.directory, round_ms=round_ms)
                for cell in (cell for cell in cells if cell.system == kind):
                    rounds = 1 if quick else ROUNDS
                    matrix.results[cell] = run_cell(there, cell, system, peers, rounds)
        except Unavailable as reason:
            matrix.notes.append(f"Not measured on {kind}: {reason}.")
    return matrix


def profile(lab: Lab, cells: list[Cell], profiler: str) -> None:
    """One long round of finloop, on the engine in FINLOOP_ENGINE."""
    if len(cells) != 1:
        raise Failure(f"a profile needs one cell of the matrix, such as {CELLS[0].key}")
    cell = cells[0]
    command = [*shlex.split(profiler), str(lab.programs / "files_finloop"), cell.call, cell.depth]
    env = {"BENCH_ROUND_MS": str(PROFILE_MS), **os.environ, **cell.settings}
    try:
        with file_system(lab, cell.system, COLD_BLOCKS) as system:
            if cell.cache == "cold":
                system.remount()
            else:
                warm(system)
            subprocess.run(command, cwd=system.directory, env=env, check=True)
    except (Unavailable, OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"{cell.key}: {error}") from error
