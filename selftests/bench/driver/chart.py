# SPDX-License-Identifier: GPL-2.0
"""Results as SVG: a panel of bars for each case, and a panel of lines for each pool figure."""

import math
from html import escape

from .compare import Result
from .experiment import NAMES, TIMEOUTS_MS, Run
from .report import HEADINGS, POOL_HEADINGS, UNITS, short

PANEL_WIDTH = 440
OURS, THEIRS = "#1f6feb", "#9a6700"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, width: int = 1) -> str:
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def grid(panels: list[list[str]], panel_height: int) -> str:
    height = panel_height * math.ceil(len(panels) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * PANEL_WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for n, panel in enumerate(panels):
        place = f"translate({n % 2 * PANEL_WIDTH},{n // 2 * panel_height})"
        parts += [f'<g transform="{place}">', *panel, "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def bar_panel(result: Result) -> list[str]:
    """Each bar is a median, with a line from the lowest round to the highest."""
    figure = result.case.headline
    spreads = {name: spread for name in result.rounds if (spread := result.spread(name, figure))}
    scale = 230 / (max(spread.high for spread in spreads.values()) or 1)
    better = "more" if figure == "rate" else "less"
    parts = [
        text(10, 20, result.case.title, 'font-weight="bold"'),
        text(10, 35, f"{HEADINGS[figure]}; {better} is better", 'fill="#57606a"'),
    ]
    for n, (name, spread) in enumerate(spreads.items()):
        y = 44 + 19 * n
        colour = OURS if name.startswith("finloop") else "#afb8c1"
        width = max(spread.median * scale, 0)
        parts += [
            text(140, y + 11, name, 'text-anchor="end"'),
            f'<rect x="146" y="{y}" width="{width:.0f}" height="14" fill="{colour}"/>',
            line([(146 + end * scale, y + 7) for end in (spread.low, spread.high)], "black"),
            text(152 + spread.high * scale, y + 11, short(spread.median / UNITS.get(figure, 1))),
        ]
    return parts


def bar_chart(results: list[Result]) -> str:
    most = max(len(result.rounds) for result in results)
    return grid([bar_panel(result) for result in results], 54 + 19 * most)


def line_panel(runs: list[Run], figure: str) -> list[str]:
    def x_of(timeout_ms: int) -> float:
        return 60 + 340 * math.log(timeout_ms / TIMEOUTS_MS[0], TIMEOUTS_MS[-1] / TIMEOUTS_MS[0])

    top = max(run.figures[figure] for run in runs) or 1
    parts = [
        text(10, 20, POOL_HEADINGS[figure], 'font-weight="bold"'),
        line([(60, 35), (60, 150), (400, 150)], "#afb8c1"),
        text(54, 44, short(top), 'text-anchor="end"'),
        text(54, 154, "0", 'text-anchor="end"'),
        text(230, 182, "the backend's idle timeout, ms", 'text-anchor="middle" fill="#57606a"'),
        *(text(x_of(ms), 166, f"{ms:,}", 'text-anchor="middle"') for ms in TIMEOUTS_MS),
    ]
    for pool, colour, x in (("swept", THEIRS, 190), ("finloop", OURS, 350)):
        own = [run for run in runs if run.pool == pool]
        points = [(x_of(run.timeout_ms), 150 - 110 * run.figures[figure] / top) for run in own]
        parts += [line(points, colour, 2), text(x, 20, NAMES[pool], f'fill="{colour}"')]
    return parts


def line_chart(runs: list[Run]) -> str:
    return grid([line_panel(runs, figure) for figure in POOL_HEADINGS], 195)
