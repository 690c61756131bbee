# SPDX-License-Identifier: GPL-2.0
"""Results as tables, which are Markdown that lines up, and as JSON."""

from dataclasses import asdict

from .cases import RING, Target
from .compare import Result, Spread
from .experiment import NAMES, Run

HEADINGS = {
    "rate": "1000/s",
    "cpu_us": "CPU µs",
    "busy_percent": "% busy",
    "p50_us": "p50 µs",
    "p99_us": "p99 µs",
    "waited_percent": "% that waited",
    "instructions": "instructions",
    "system_calls": "system calls",
    "allocations": "allocations",
    "rss_kib": "MiB",
    "bytes": "bytes",
}
UNITS = {"rate": 1000, "rss_kib": 1024}
LEGEND = """\
Each figure is a median of rounds. "1000/s" is thousands of operations a second. CPU, instructions, system
calls and allocations are for each operation, p50 and p99 are latencies, "% busy" is of one core, and MiB
is resident memory. The last column divides finloop's figure by that row's, with the lowest and the
highest round in brackets. finloop's `docs/benchmarks.md` has the method, and each peer's settings.
"""
POOL_HEADINGS = {
    "reused_percent": "reused, %",
    "failed_percent": "failed, %",
    "p50_us": "p50 µs",
    "p99_us": "p99 µs",
    "close_wait": "CLOSE_WAIT",
    "time_wait": "TIME_WAIT",
}


def short(value: float) -> str:
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"


def with_range(spread: Spread | None) -> str:
    if not spread:
        return ""
    if spread.low == spread.high:
        return short(spread.median)
    return f"{short(spread.median)} ({short(spread.low)} to {short(spread.high)})"


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def noun(figure: str) -> str:
    return "rate" if figure == "rate" else HEADINGS[figure].removesuffix(" µs")


def case_table(result: Result) -> str:
    first = next(iter(result.rounds))
    headline = result.case.headline
    figures = [figure for figure in HEADINGS if result.values(first, figure)]
    ratio_heading = f"{noun(headline)} of {'finloop' if first == RING else 'the first'} over it"
    rows = [["", *(HEADINGS[figure] for figure in figures), ratio_heading]]
    for name in result.rounds:
        spreads = [(result.spread(name, figure), UNITS.get(figure, 1)) for figure in figures]
        cells = [short(spread.median / unit) if spread else "" for spread, unit in spreads]
        ratio = with_range(result.ratio(first, name, headline)) if name != first else ""
        rows.append([name, *cells, ratio])
    return table(rows) + verdicts(result)


def describe(result: Result, target: Target) -> str:
    """The target, with what was measured unless the case's table has that."""
    whose = "" if target.ours == RING else f" of {target.ours}"
    over = f" over {target.peer}" if target.peer else ""
    sign = "≥" if target.figure == "rate" else "≤"
    text = f"{noun(target.figure)}{whose}{over} {sign} {target.limit:g}"
    first = next(iter(result.rounds))
    in_table = not target.peer or (target.ours, target.figure) == (first, result.case.headline)
    spread = result.attained(target)
    return text if in_table or not spread else f"{text} (it is {short(spread.median)})"


def verdicts(result: Result) -> str:
    groups: dict[str, list[str]] = {"Targets met": [], "**Targets missed**": [], "Not measured": []}
    met, missed, unknown = groups.values()
    for target in result.case.targets:
        spread = result.attained(target)
        group = unknown if not spread else met if target.is_met(spread.median) else missed
        group.append(describe(result, target))
    return "".join(f"\n{name}: {'; '.join(found)}.\n" for name, found in groups.items() if found)


def pool_table(runs: list[Run]) -> str:
    rows = [["Backend's timeout", "Pool", "requests", *POOL_HEADINGS.values()]]
    for run in runs:
        cells = [short(run.figures[figure]) for figure in ("requests", *POOL_HEADINGS)]
        rows.append([f"{run.timeout_ms:,} ms", NAMES[run.pool], *cells])
    return table(rows)


def case_json(result: Result) -> dict[str, object]:
    contenders = {
        name: {
            figure: asdict(spread) | {"rounds": result.values(name, figure)}
            for figure in HEADINGS
            if (spread := result.spread(name, figure))
        }
        for name in result.rounds
    }
    targets = [
        asdict(target) | asdict(spread) | {"met": target.is_met(spread.median)}
        for target in result.case.targets
        if (spread := result.attained(target))
    ]
    return {"title": result.case.title, "contenders": contenders, "targets": targets}
