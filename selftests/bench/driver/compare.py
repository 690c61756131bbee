# SPDX-License-Identifier: GPL-2.0
"""Absolute rates drift, so contenders alternate, and a ratio is taken within each round."""

import random
import sys
from dataclasses import dataclass
from statistics import median

from .cases import BEST, BY_HAND, EPOLL, RAW, RING, Case, Contender, Target
from .lab import Figures, Lab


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

    def advantage(self, ours: str, peer: str, figure: str = "") -> float:
        """How many times better ours is, by default in the headline. 0 if it was not measured."""
        figure = figure or self.case.headline
        spread = self.ratio(ours, peer, figure) if figure == "rate" else self.ratio(peer, ours, figure)
        return spread.median if spread else 0

    def best_peer(self, ours: str = RING, figure: str = "") -> str:
        """Of those that a user could choose instead, and so with no ring if ours has none."""
        peers = [name for name in self.rounds if not name.startswith((RING, RAW, BY_HAND))]
        peers = [name for name in peers if ours != EPOLL or "SQPOLL" not in name]
        return min(peers, key=lambda peer: self.advantage(ours, peer, figure), default="")

    def peer_of(self, target: Target) -> str | None:
        """The best peer is chosen by the headline, except that a p99 is held to the lowest p99."""
        if target.peer != BEST:
            return target.peer
        return self.best_peer(target.ours, "p99_us" if target.figure == "p99_us" else "")

    def attained(self, target: Target) -> Spread | None:
        peer = self.peer_of(target)
        if peer is None:
            return self.spread(target.ours, target.figure)
        return self.ratio(target.ours, peer, target.figure)


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def compare(lab: Lab, case: Case, contenders: list[Contender], rounds: int) -> Result:
    result = Result(case, {contender.name: [] for contender in contenders})
    for n in range(rounds):
        # So that none always follows the same one.
        for contender in random.Random(n).sample(contenders, len(contenders)):
            progress(f"round {n + 1} of {rounds}: {contender.name}")
            result.rounds[contender.name].append(contender.run(lab))
    lab.counting = True
    counted = contenders if rounds > 1 else contenders[:1]
    for contender in counted if case.counts_calls else []:
        progress(f"system calls: {contender.name}")
        calls = contender.run(lab).get("system_calls")
        if calls is not None:
            result.rounds[contender.name][0]["system_calls"] = calls
    lab.counting = False
    progress("")
    return result
