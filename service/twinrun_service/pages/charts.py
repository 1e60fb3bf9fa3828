"""Where the parts of a chart go. Across, a place is in per cent, so that text keeps its size at any width."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from twinrun.records.deltas import Delta
from twinrun_service.pages import wording

HEIGHT = 160  # Pixels.

Part = TypeVar("Part")

_ROOM = 1.15
_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)


@dataclass(frozen=True)
class Tick:
    at: float
    label: str


@dataclass(frozen=True)
class Line:
    kind: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Dot:
    kind: str
    x: float
    y: float
    title: str
    link: str | None = None


@dataclass(frozen=True)
class Mark:
    """A moment on the horizontal axis."""

    kind: str
    x: float
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    across: Sequence[Tick]
    up: Sequence[Tick]
    lines: Sequence[Line] = ()
    bands: Sequence[Line] = ()
    dots: Sequence[Dot] = ()
    marks: Sequence[Mark] = ()
    height: int = HEIGHT

    @property
    def has_regressed(self) -> bool:
        return any(dot.kind == "bad" for dot in self.dots)


@dataclass(frozen=True)
class Scale:
    """The vertical axis, between two round numbers."""

    low: float
    high: float
    step: float
    unit: str = ""
    height: int = HEIGHT

    @classmethod
    def around(cls, values: Iterable[float], unit: str = "", *, height: int = HEIGHT) -> "Scale":
        numbers = list(values)
        low, high = min(numbers), max(numbers)
        # Scores that are as good as equal get some room, or a rounding error would fill the chart.
        flat = high - low < max(1e-5 * abs(high), 1e-9)
        span = max(abs(high) / 10, 0.01) if flat else high - low
        rough = span / (height // 40)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if first == last:
            first, last = (0, 1) if first == 0 else (first - 1, last)
        return cls(first * step, last * step, step, unit, height=height)

    def y(self, value: float) -> float:
        return round(self.height * (self.high - value) / (self.high - self.low), 1)

    def ticks(self) -> list[Tick]:
        factor, sign = (100, "%") if self.unit == "fraction" else (1, "")
        values = (self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1))
        return [Tick(self.y(v), f"{round(factor * v / self.step) * self.step:.6g}{sign}") for v in values]


@dataclass(frozen=True)
class Interval:
    """A delta against zero, which is in the middle, and against the margin, which is on the worse side."""

    point: float
    low: float | None
    high: float | None
    margin: float | None

    @classmethod
    def of(cls, delta: Delta) -> "Interval":
        margin = delta.margin and (-delta.margin if delta.higher_is_better else delta.margin)
        others = delta.low, delta.high, margin or None
        reach = _ROOM * max(abs(value or 0) for value in (delta.delta, *others)) or 1
        low, high, limit = (None if value is None else share(value + reach, 2 * reach) for value in others)
        return cls(share(delta.delta + reach, 2 * reach), low, high, limit)


def share(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0


def slot(index: int, count: int) -> float:
    """The middle of one of `count` equal stretches."""
    return share(index + 0.5, count)


def stretches(parts: Iterable[Part | None]) -> list[list[Part]]:
    """A line is not drawn across what was never measured."""
    runs = groupby(parts, key=lambda part: part is None)
    return [[part for part in run if part is not None] for absent, run in runs if not absent]


def clock_ticks(duration_s: float) -> list[Tick]:
    step = next((step for step in _CLOCK_STEPS_S if duration_s / step <= 6), _CLOCK_STEPS_S[-1])
    return [Tick(share(at, duration_s), wording.clock(at)) for at in range(0, int(duration_s) + 1, step)]
