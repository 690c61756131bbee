# SPDX-License-Identifier: GPL-2.0
"""Absolute rates drift, so contenders alternate, and a ratio is taken within each round."""

import random
import sys
from dataclasses import dataclass
from statistics import median

from .cases import Case, Contender, Target
from .lab import Figures, Lab

COUNTING_ROUNDS = 5


@dataclass
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: list[float]) -> "Spread | None":
        return Spread(median(values), min(values), max(values)) if values else None


@dataclass
class Result:
    case: Case
    rounds: dict[str, list[Figures]]  # by contender

    def values(self, name: str, figure: str) -> list[float]:
        return [each[figure] for each in self.rounds.get(name, []) if figure in each]

    def spread(self, name: str, figure: str) -> Spread | None:
        return Spread.of(self.values(name, figure))

    def ratio(self, ours: str, peer: str, figure: str) -> Spread | None:
        pairs = zip(self.values(ours, figure), self.values(peer, figure))
        return Spread.of([a / b for a, b in pairs if b])

    def attained(self, target: Target) -> Spread | None:
        if target.peer:
            return self.ratio(target.ours, target.peer, target.figure)
        return self.spread(target.ours, target.figure)


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def compare(
    lab: Lab, case: Case, contenders: list[Contender], rounds: int, count_calls: bool = True
) -> Result:
    result = Result(case, {contender.name: [] for contender in contenders})
    for n in range(rounds):
        # So that none always follows the same one.
        for contender in random.Random(n).sample(contenders, len(contenders)):
            progress(f"round {n + 1} of {rounds}: {contender.name}")
            result.rounds[contender.name].append(contender.run(lab))
    lab.counting = True
    for n in range(min(rounds, COUNTING_ROUNDS) if count_calls else 0):
        for contender in contenders if rounds > 1 else contenders[:1]:
            progress(f"system calls: {contender.name}")
            calls = contender.run(lab).get("system_calls")
            if calls is not None:
                result.rounds[contender.name][n]["system_calls"] = calls
    lab.counting = False
    progress("")
    return result
