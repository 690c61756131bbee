# SPDX-License-Identifier: GPL-2.0
"""Results as SVG: a bar for each case, and a panel of lines for each pool figure."""

import math
from html import escape

from .cases import EPOLL, RING, TIE
from .compare import Result
from .experiment import NAMES, TIMEOUTS_MS, Run
from .report import POOL_HEADINGS, noun, short

PANEL_WIDTH = 460
OURS, ON_EPOLL, THEIRS, GREY = "#1f6feb", "#8cc0ff", "#9a6700", "#57606a"
SCALE = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, width: int = 1) -> str:
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def box(left: float, right: float, y: float, height: float, colour: str) -> str:
    x, width = min(left, right), max(abs(right - left), 1)
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def picture(height: int, parts: list[str]) -> str:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * PANEL_WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def grid(panels: list[list[str]], panel_height: int) -> str:
    parts = []
    for n, panel in enumerate(panels):
        place = f"translate({n % 2 * PANEL_WIDTH},{n // 2 * panel_height})"
        parts += [f'<g transform="{place}">', *panel, "</g>"]
    return picture(panel_height * math.ceil(len(panels) / 2), parts)


def x_of_advantage(times: float) -> float:
    return 515 + 42 * math.log2(min(max(times, SCALE[0]), SCALE[-1]))


def best_peer(result: Result) -> str:
    """That of the ring, or of epoll in a case without the ring. Empty if there is none."""
    ours = RING if RING in result.rounds else EPOLL
    peer = result.best_peer(ours)
    return peer if result.advantage(ours, peer) else ""


def overview_row(result: Result, y: int) -> list[str]:
    peer = f"{noun(result.case.headline)}; {best_peer(result)}"
    parts = [
        text(375, y + 11, result.case.title, 'text-anchor="end"'),
        text(750, y + 11, peer, f'fill="{GREY}"'),
    ]
    # The preload always runs on epoll.
    is_preload = result.case.key.startswith("node")
    bars = [(3, RING, ON_EPOLL)] if is_preload else [(0, RING, OURS), (7, EPOLL, ON_EPOLL)]
    for offset, ours, colour in bars:
        if times := result.advantage(ours, result.best_peer(ours)):
            parts.append(box(x_of_advantage(1), x_of_advantage(times), y + offset, 7, colour))
    return parts


def overview(results: list[Result]) -> str:
    """finloop over the best peer, for each case that has one, on a logarithmic scale."""
    shown = [result for result in results if best_peer(result)]
    top, bottom = 70, 70 + 19 * len(shown)
    parts = [
        text(10, 20, "How many times better finloop is than the best peer", 'font-weight="bold"'),
        text(10, 38, "To the left of 1 it loses. Within the grey band it is a tie.", f'fill="{GREY}"'),
        box(470, 490, 11, 7, OURS),
        text(496, 19, "on the ring"),
        box(470, 490, 30, 7, ON_EPOLL),
        text(496, 38, "on epoll, as in a container"),
        text(750, top - 8, "By; the best peer", f'fill="{GREY}"'),
        box(x_of_advantage(1 / TIE), x_of_advantage(TIE), top - 3, bottom - top + 3, "#eaeef2"),
    ]
    for times in SCALE:
        x = x_of_advantage(times)
        bound = "≤" if times == SCALE[0] else "≥" if times == SCALE[-1] else ""
        parts.append(line([(x, top - 3), (x, bottom)], "black" if times == 1 else "#d0d7de"))
        parts.append(text(x, top - 8, f"{bound}{times:g}", 'text-anchor="middle"'))
    for n, result in enumerate(shown):
        parts += overview_row(result, top + 19 * n)
    return picture(bottom + 8, parts)


def line_panel(runs: list[Run], figure: str) -> list[str]:
    def x_of(timeout_ms: int) -> float:
        return 60 + 340 * math.log(timeout_ms / TIMEOUTS_MS[0], TIMEOUTS_MS[-1] / TIMEOUTS_MS[0])

    top = max(run.figures[figure] for run in runs) or 1
    parts = [
        text(10, 20, POOL_HEADINGS[figure], 'font-weight="bold"'),
        line([(60, 35), (60, 150), (400, 150)], "#afb8c1"),
        text(54, 44, short(top), 'text-anchor="end"'),
        text(54, 154, "0", 'text-anchor="end"'),
        text(230, 182, "the backend's idle timeout, ms", f'text-anchor="middle" fill="{GREY}"'),
        *(text(x_of(ms), 166, f"{ms:,}", 'text-anchor="middle"') for ms in TIMEOUTS_MS),
    ]
    for pool, colour, x in (("swept", THEIRS, 190), ("finloop", OURS, 350)):
        own = [run for run in runs if run.pool == pool]
        points = [(x_of(run.timeout_ms), 150 - 110 * run.figures[figure] / top) for run in own]
        parts += [line(points, colour, 2), text(x, 20, NAMES[pool], f'fill="{colour}"')]
    return parts


def line_chart(runs: list[Run]) -> str:
    return grid([line_panel(runs, figure) for figure in POOL_HEADINGS], 195)
