"""The results as a bar chart in SVG."""

import math
from collections.abc import Sequence
from html import escape

from .race import Result

__all__ = ["chart"]

_LABELS, _OCTAVE, _BAR, _TOP = 230, 110, 13, 46
_LEAST, _MOST = -1, 3
"""The axis runs between these powers of two."""


def _across(speedup: float) -> float:
    return _LABELS + (min(max(math.log2(speedup), _LEAST), _MOST) - _LEAST) * _OCTAVE


def chart(results: Sequence[Result]) -> str:
    """Draw, for each result, a bar from the fastest peer's speed to tirjit's."""
    width, height = _across(2**_MOST) + 150, _TOP + _BAR * len(results) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LABELS}" y="16" font-size="13">Speed over the fastest peer</text>',
    ]
    for power in range(_LEAST, _MOST + 1):
        x, colour = _across(2**power), "#ddd" if power else "#333"
        parts.append(f'<path d="M{x:.0f} {_TOP - 6}V{height}" stroke="{colour}"/>')
        parts.append(
            f'<text x="{x:.0f}" y="{_TOP - 10}" text-anchor="middle">{2**power:g} x</text>'
        )
    for place, result in enumerate(results):
        y, (start, end) = _TOP + place * _BAR, sorted((_across(1), _across(result.speedup)))
        colour = "#2a7ab0" if result.speedup >= 1 else "#c8553d"
        label = escape(f"{result.case}, {result.threads} thread{'s' * (result.threads > 1)}")
        figure = f"{result.speedup:.2f} {result.fastest_peer}"
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 9}" text-anchor="end">{label}</text>',
            f'<path d="M{start:.1f} {y}H{end:.1f}v10H{start:.1f}z" fill="{colour}"/>',
            f'<text x="{end + 4:.1f}" y="{y + 9}">{figure}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
