"""The throughput comparisons as an SVG bar chart."""

from collections.abc import Iterator
from html import escape
from statistics import median

from .cases import Results
from .targets import RACES, rivals

_WIDTH, _MARGIN, _BARS_AT, _LONGEST_BAR, _LINE = 720, 20, 170, 460, 22
# It brings its own background, since a page's theme need not be the one that the browser reports.
_STYLE = """
text { font: 13px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { fill: #59636e; font-size: 12px }
.page { fill: #fff; stroke: #d1d9e0 } .ours { fill: #2f81f7 } .theirs { fill: #aab3bd } .range { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } .theirs { fill: #59636e } .range { stroke: #e6edf3 }
}
"""


def _bar(y: int, label: str, rates: list[float], scale: float) -> Iterator[str]:
    low, high = _BARS_AT + min(rates) * scale, _BARS_AT + max(rates) * scale
    kind = "ours" if label in ("memfence", "… all queued") else "theirs"
    yield f'<text x="{_BARS_AT - 10}" y="{y}" text-anchor="end">{escape(label)}</text>'
    yield f'<rect class="{kind}" x="{_BARS_AT}" y="{y - 12}" width="{median(rates) * scale:.1f}" height="16" rx="2"/>'
    yield f'<path class="range" d="M{low:.1f} {y - 4}H{high:.1f}"/>'
    yield f'<text x="{high + 8:.1f}" y="{y}">{median(rates):,.0f}</text>'


def chart(results: Results) -> str:
    shapes, y = [], _MARGIN + 12
    for group, (work, *_) in RACES.items():
        ours = {
            "memfence": results.of(f"{group}.memfence", "rate"),
            "… all queued": results.of(f"{group}.queued", "rate"),
        }
        contenders = ours | rivals(results, group)
        if bars := {label: rates for label, rates in contenders.items() if rates}:
            shapes.append(f'<text class="title" x="{_MARGIN}" y="{y}">{escape(work)}</text>')
            scale = _LONGEST_BAR / max(map(max, bars.values()))
            for label, rates in bars.items():
                y += _LINE
                shapes += _bar(y, label, rates, scale)
            y += _LINE + 12
    note = "Agents at once, or operations a second. Longer is better. Lines are ranges. Each group has its own scale."
    height = y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}" role="img">',
            f"<title>Throughput of memfence and its peers</title><style>{_STYLE}</style>",
            f'<rect class="page" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="6"/>',
            *shapes,
            f'<text class="note" x="{_MARGIN}" y="{y}">{note}</text>',
            "</svg>\n",
        ]
    )
