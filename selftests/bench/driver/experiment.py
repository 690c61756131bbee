# SPDX-License-Identifier: GPL-2.0
"""Pools against a backend's idle timeout. The runs mostly sleep, so they all go at once."""

import json
import math
import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from .compare import progress
from .lab import Failure, Figures, Lab

TIMEOUTS_MS = [5, 20, 100, 500, 2000, 5000]
BURST = 20
NAMES = {
    "swept": "swept once a second",
    "finloop": "finloop",
    "unlearning": "finloop, not learning",
}
STATES = {"08": "close_wait", "06": "time_wait"}


@dataclass
class Run:
    load: str
    pool: str
    timeout_ms: int
    figures: Figures = field(default_factory=dict)


def pauses_us(load: str, seconds: float) -> list[int]:
    """The same for every run. Bursts are 1 ms to 8 s apart, evenly on a logarithmic scale."""
    shortest, longest = (1e3, 8e6) if load == "bursts" else (1e4, 3e4)
    draw = random.Random(1)
    pauses: list[int] = []
    while True:
        pause = round(math.exp(draw.uniform(math.log(shortest), math.log(longest))))
        if sum(pauses) + pause <= seconds * 1e6:
            pauses.append(pause)
        elif len(pauses) > 1:
            return pauses


def count_sockets(counts: Counter[tuple[int, str]]) -> None:
    """By the port at either end."""
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, *_ = line.split()
        if state in STATES:
            counts.update((int(end[-4:], 16), STATES[state]) for end in (local, remote))


def run_experiment(lab: Lab, seconds: float) -> list[Run]:
    runs = [Run("bursts", pool, ms) for ms in TIMEOUTS_MS for pool in ("swept", "finloop")]
    runs += [Run("near", pool, 20) for pool in NAMES]
    counts: Counter[tuple[int, str]] = Counter()
    samples = 0
    with ExitStack() as stack:
        started = []
        for run in runs:
            burst = BURST if run.load == "bursts" else 1
            process = stack.enter_context(lab.start(f"bursts {run.pool} {run.timeout_ms} {burst}"))
            stack.callback(process.kill)
            assert process.stdin and process.stdout
            started.append((run, process, int(process.stdout.readline() or 0)))
            process.stdin.write("".join(f"{pause}\n" for pause in pauses_us(run.load, seconds)))
            process.stdin.close()
            time.sleep(0.037)  # so that their bursts do not meet
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            progress(f"{end - time.monotonic():.0f} s to go")
            count_sockets(counts)
            samples += 1
            time.sleep(0.23)
        progress("")
        for run, process, port in started:
            assert process.stdout and process.stderr
            if process.wait():
                raise Failure(process.stderr.read().strip())
            run.figures = json.loads(process.stdout.read())
            run.figures |= {state: counts[port, state] / samples for state in STATES.values()}
    return runs
