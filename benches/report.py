"""Rows as a Markdown table and as a chart."""

import statistics
from collections.abc import Sequence
from html import escape

from figures import BUBBLEWRAP, OURS, PYTHON, WITHOUT, Row

COLOURS = {OURS: "#0969da", PYTHON: "#bf8700", BUBBLEWRAP: "#8250df"}
VERDICTS = {True: "met", False: "**missed**", None: ""}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> tuple[float, float]:
    """The quartiles, or the range of a few values."""
    if len(values) < 8:
        return min(values), max(values)
    low, _, high = statistics.quantiles(values, method="inclusive")
    return low, high


def cell(values: Sequence[float], unit: str) -> str:
    if not values:
        return ""
    low, high = spread(values)
    around = f" [{number(low)} to {number(high)}]" if low != high else ""
    return f"{number(statistics.median(values))} {unit}".strip() + around


def table(rows: Sequence[Row]) -> str:
    columns = [OURS, WITHOUT, PYTHON]
    lines = [["measure", *columns, "n", "also", "target", ""], ["---"] * 8]
    for row in rows:
        others = [
            f"{name} {cell(values, row.unit)}"
            for name, values in row.samples.items()
            if name not in columns
        ]
        lines.append(
            [
                row.measure,
                *(cell(row.samples.get(name, ()), row.unit) for name in columns),
                str(max(map(len, row.samples.values()), default="")),
                "; ".join(filter(None, [*others, row.note])),
                row.target,
                VERDICTS[row.met],
            ]
        )
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return text + "\nMedians, with the quartiles in brackets, or the range if n is under 8.\n"


def chart(rows: Sequence[Row]) -> str:
    """One panel of bars for each charted row, each on its own linear scale from zero."""
    left, width, y = 130, 420, 8
    shapes = []
    for row in (row for row in rows if row.charted):
        y += 22
        shapes.append(f'<text x="10" y="{y}" font-weight="600">{escape(row.measure)}</text>')
        scale = width / max(spread(values)[1] for values in row.samples.values())
        for name, values in row.samples.items():
            y += 18
            median = statistics.median(values)
            low, high = (left + scale * value for value in spread(values))
            bar = f'width="{max(1, scale * median):.1f}" fill="{COLOURS.get(name, "#8c959f")}"'
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{left}" y="{y - 11}" height="13" {bar}/>',
                f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#1f2328"/>',
                f'<text x="{high + 6:.1f}" y="{y}">{number(median)} {escape(row.unit)}</text>',
            ]
        y += 6
    y += 22
    shapes.append(f'<text x="10" y="{y}">Medians; lines show the spread. Shorter is better.</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 12}"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
