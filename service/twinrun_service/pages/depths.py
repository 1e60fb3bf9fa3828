"""Charts of how far each module is from stock's, in the order of the forward pass."""

import math
import re
from collections.abc import Sequence

from twinrun.records.numerics import ModuleGap, Numerics
from twinrun_service.pages.charts import Chart, Line, Mark, Tick, share, slot

# Rounding is about 0.1% and a broken module is off by 100%, so each power of ten gets the same room.
_DECADES = 5
_DECADE, _LEAST_STEM = 20, 2  # Pixels.
_MOST_TICKS, _LABEL_LETTERS = 6, 44
_LAYER = re.compile(r"(?<![^.])[^.]{1,12}\.\d{1,4}(?![^.])")


def depth_charts(numerics: Numerics) -> list[Chart]:
    titles = {
        "gain": "Gain: the part of the difference that is a wrong scale",
        "error": "Error: the size of the whole difference",
    }
    drawn = [measure for measure in titles if any(getattr(module, measure) for module in numerics.modules)]
    return [_chart(titles[measure], numerics, measure) for measure in drawn]


def _chart(title: str, numerics: Numerics, measure: str) -> Chart:
    modules, zero, signs = numerics.modules, _DECADES * _DECADE, (1, -1) if measure == "gain" else (1,)
    places = [(slot(index, len(modules)), module) for index, module in enumerate(modules)]
    stems = [
        Line("beyond" if module.flagged else "after", [(x, zero), (x, zero - _rise(value))])
        for x, module in sorted(places, key=lambda place: place[1].flagged)
        if (value := getattr(module, measure))
    ]
    sizes = [sign * 10.0**-power for sign in signs for power in range(_DECADES)]
    up = [Tick(zero, "0"), *(Tick(zero - _rise(size), f"{100 * size:g}%") for size in sizes)]
    first = [Mark("first", x, _cut(module.name)) for x, module in places if module.name == numerics.module]
    return Chart(title, _layers(modules), up, stems, marks=first, height=zero * len(signs))


def _rise(value: float) -> float:
    """What is beyond 100% is drawn as 100%."""
    decades = _DECADES + math.log10(min(1, abs(value)))
    return math.copysign(round(max(_DECADE * decades, _LEAST_STEM), 1), value)


def _layers(modules: Sequence[ModuleGap]) -> list[Tick]:
    """Where some of the numbered blocks begin."""
    ticks: dict[str, Tick] = {}
    for index, module in enumerate(modules):
        if found := _LAYER.search(module.name):
            ticks.setdefault(module.name[: found.end()], Tick(share(index, len(modules)), found[0]))
    return list(ticks.values())[:: math.ceil(len(ticks) / _MOST_TICKS) or 1]


def _cut(name: str) -> str:
    return name if len(name) <= _LABEL_LETTERS else f"…{name[-_LABEL_LETTERS:]}"
