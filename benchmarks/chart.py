"""Draws the summary of targets as SVG: a bar for each measured ratio, and a tick at its target."""

import math
from html import escape

from results import Results
from shell import NAME
from targets import TARGETS, judge

WIDTH, ROW, TOP = 820, 22, 50
BARS_LEFT, BARS_WIDTH = 270, 300
MET, MISSED = "#2b7bba", "#d98032"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words, quote=False)}</text>'


def draw(results: Results) -> str:
    verdicts = [verdict for target in TARGETS if (verdict := judge(target, results))]
    values = [1.0, *(value for verdict in verdicts for value in (verdict.ratio.value, verdict.target.bound) if value)]
    least, most = min(values), max(2.0, *values)

    def position(value: float) -> float:
        return BARS_LEFT + BARS_WIDTH * math.log(max(value, least) / least) / math.log(most / least)

    height, origin = TOP + ROW * len(verdicts) + 10, position(1)
    shapes = [
        # A background of its own keeps it legible on a dark page.
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(10, 20, "Measured ratios, on a log scale. A tick is the target: blue meets it, and orange does not."),
        text(origin, TOP - 6, "1x", "middle"),
        f'<path d="M{origin:.1f} {TOP}V{height - 10}" stroke="#999"/>',
    ]
    for index, verdict in enumerate(verdicts):
        top, (left, right) = TOP + ROW * index, sorted((origin, position(verdict.ratio.value)))
        colour = MET if verdict.met else MISSED
        against = f"(target: {verdict.target})" if verdict.rival.startswith(NAME) else verdict.rival
        shapes += [
            text(BARS_LEFT - 10, top + 15, verdict.target.name, "end"),
            f'<rect x="{left:.1f}" y="{top + 4}" width="{right - left:.1f}" height="14" fill="{colour}"/>',
            f'<path d="M{position(verdict.target.bound):.1f} {top + 1}v20" stroke="black" stroke-width="2"/>',
            text(BARS_LEFT + BARS_WIDTH + 12, top + 15, f"{verdict.ratio} {against}"),
        ]
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *shapes, "</svg>\n"])
