"""Stacked series over time, as inline SVG that needs no script. page.css colours it by name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from markupsafe import Markup

from crawler.model.settings import DAY, HOUR, MINUTE

_WIDTH, _HEIGHT = 1000, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 992, 10, 205
_TIME_LABELS = 7
_STEPS = [
    unit * count
    for unit, counts in (
        (1.0, (1, 2, 5, 10, 15, 30)),
        (MINUTE, (1, 2, 5, 10, 15, 30)),
        (HOUR, (1, 2, 3, 6, 12)),
        (DAY, (1, 2, 7, 14, 30, 90, 365)),
    )
    for count in counts
]


def step_for(span: float, most_bars: int) -> float:
    """The shortest round number of seconds that covers `span` in at most this many bars."""
    return next((step for step in _STEPS if step * most_bars >= span), span / most_bars)


def stacked_bars(
    series: Mapping[str, Sequence[int]],
    start: float,
    step: float,
    title: str,
    *,
    levels: bool = False,
) -> Markup:
    """A figure with a legend. Value i of each series covers `step` seconds from start + i * step."""
    bars = list(zip(*series.values(), strict=True))
    tick = _round_up(max(map(sum, bars), default=0) / 4)
    ticks = max(1, math.ceil(max(map(sum, bars), default=0) / tick))
    scale, width = (_BOTTOM - _TOP) / (tick * ticks), (_RIGHT - _LEFT) / max(len(bars), 1)
    parts = [_grid_line(_BOTTOM - tick * n * scale, tick * n) for n in range(ticks + 1)]
    for index, values in enumerate(bars):
        counts = {name: value for name, value in zip(series, values, strict=True) if value}
        if counts:
            parts.append(_bar(_LEFT + index * width, width, scale, counts, start + index * step))
    parts += _time_labels(start, step * max(len(bars), 1))
    legend = [
        Markup('<li><i class="swatch {0}"></i>{0} <b>{1:,}</b></li>').format(
            name, values[-1] if levels else sum(values)
        )
        for name, values in series.items()
        if any(values)
    ]
    return Markup(
        '<figure class="chart"><svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>'
        '<ul class="legend">{}</ul></figure>'
    ).format(_WIDTH, _HEIGHT, title, Markup().join(parts), Markup().join(legend))


def _round_up(value: float) -> int:
    power: int = 10 ** math.floor(math.log10(max(value, 1)))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= value)


def _grid_line(y: float, value: int) -> Markup:
    label = f"{value / 1e6:g}M" if value >= 1e6 else f"{value:,}"
    return Markup(
        '<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>'
        '<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>'
    ).format(_LEFT, _RIGHT, y, _LEFT - 8, label)


def _bar(x: float, width: float, scale: float, counts: dict[str, int], moment: float) -> Markup:
    blocks, y = [], float(_BOTTOM)
    for name, count in counts.items():
        y -= count * scale
        blocks.append(
            Markup(
                '<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>'
            ).format(name, x + width * 0.08, y, width * 0.84, count * scale)
        )
    amounts = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    when = f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Markup("<g><title>{}: {}</title>{}</g>").format(when, amounts, Markup().join(blocks))


def _time_labels(start: float, span: float) -> Iterator[Markup]:
    gap = step_for(span, _TIME_LABELS)
    form = "%H:%M:%S" if gap < MINUTE else "%b %d %H:%M" if span > DAY else "%H:%M"
    for count in range(math.ceil(start / gap), math.ceil((start + span) / gap)):
        x = _LEFT + (count * gap - start) / span * (_RIGHT - _LEFT)
        label = datetime.fromtimestamp(count * gap, UTC).strftime(form if gap < DAY else "%Y-%m-%d")
        if x < _WIDTH - 40:
            yield Markup('<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>').format(
                x, _HEIGHT - 6, label
            )
