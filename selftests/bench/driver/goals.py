# SPDX-License-Identifier: GPL-2.0
"""What file calls aim for. A goal covers many cells, and is met only if all of them meet it."""

from dataclasses import dataclass

from .cases import RING, Target
from .compare import Result
from .report import short, table

LEGEND = """\
Each figure is finloop's over libuv's as it comes, or over Node's alone, unless the row names another
peer. The range goes from the worst cell to the best, on either engine. A row is met if every cell that
was measured meets both of its targets.
"""


@dataclass(frozen=True)
class Goal:
    title: str
    rate: float  # at least
    cpu: float | None = None  # at most

    def targets(self, peer: str, ours: str = RING, rate: float = 0) -> list[Target]:
        """A cell may have a rate of its own."""
        limits = {"rate": rate or self.rate, "cpu_us": self.cpu}
        return [Target(name, peer, limit, ours, self.title) for name, limit in limits.items() if limit]


HANDED_1 = Goal("Depth 1: a write to a disk; a read or a whole file on an overlay", 6, 0.35)
HANDED_8 = Goal("Depth 8: the same", 2.5, 0.7)
DEEP = Goal("Depth 64: every call, on ext4 and an overlay", 1.25, 0.7)
INLINE = Goal("Depth 1: what is inline", 4)
NO_SLOWER = Goal("Depth 1: what is inline, over the other build", 0.95)
COLD = Goal("Cold, over libuv at its best", 0.95, 1)
BY_CONDITION = {
    "onecpu": Goal("On one CPU", 1.8, 0.55),
    "work": Goal("With work between calls", 0.95, 1.05),
    "busy": Goal("With every CPU busy", 0.95, 1.05),
    "quota": Goal("Under a CPU quota", 0.95, 1.05),
}
NODE_HANDED = Goal("Node, depth 1: a write; readFile on an overlay or of 64 KiB", 3)
NODE_SERVER = Goal("Node: the HTTP server on two CPUs", 1.7)
NODE_DEPTHS = Goal("Node: any depth from 1 to 64", 0.95)
GOALS = [HANDED_1, HANDED_8, DEEP, INLINE, NO_SLOWER, COLD, *BY_CONDITION.values()]
GOALS += [NODE_HANDED, NODE_SERVER, NODE_DEPTHS]


@dataclass
class Outcome:
    cell: str
    target: Target
    value: float

    @property
    def margin(self) -> float:
        """Under 1 if it misses."""
        over = self.value / self.target.limit
        return over if self.target.figure == "rate" else 1 / over


def outcomes(results: list[Result]) -> list[Outcome]:
    return [
        Outcome(result.case.key + target.ours.removeprefix(RING), target, spread.median)
        for result in results
        for target in result.case.targets
        if target.goal and (spread := result.attained(target))
    ]


def columns(found: list[Outcome], figure: str, sign: str) -> list[str]:
    """The figure's range, and its target."""
    own = [each for each in found if each.target.figure == figure]
    values = sorted((each.value for each in own), reverse=figure != "rate")
    limits = ", ".join(f"{limit:g}" for limit in sorted({each.target.limit for each in own}))
    return [f"{short(values[0])} to {short(values[-1])}", f"{sign} {limits}"] if own else ["", ""]


def line(goal: Goal, everything: list[Outcome]) -> list[str]:
    found = [each for each in everything if each.target.goal == goal.title]
    figures = [*columns(found, "rate", "≥"), *columns(found, "cpu_us", "≤")]
    if not found:
        return [goal.title, *figures, "not measured", "", ""]
    cells = {each.cell for each in found}
    missed = {each.cell for each in found if not each.target.is_met(each.value)}
    verdict = "**missed**" if missed else "met"
    worst = min(found, key=lambda each: each.margin).cell
    return [goal.title, *figures, verdict, f"{len(cells - missed)} of {len(cells)}", worst]


def summary(results: list[Result]) -> str:
    """Empty if no result has a goal."""
    found = outcomes(results)
    head = ["Case", "Rate", "Target", "CPU", "Target", "", "Cells met", "Worst cell"]
    return f"{LEGEND}\n{table([head, *(line(goal, found) for goal in GOALS)])}" if found else ""
