"""Charts of what changed by position: along a text's tokens, or along a recording."""

from statistics import fmean
from typing import Any, cast

from twinrun.records.results import SuiteResult
from twinrun.records.samples import Sample
from twinrun_service.pages.charts import Chart, Dot, Line, Mark, Scale, Tick, clock_ticks, share, slot
from twinrun_service.pages.wording import clock

Rows = list[dict[str, Any]]

_MOST_POINTS = 128
_BAND = "Positions {positions}: {mean_gap:.3g} nats over {tokens} tokens"
_SMALL = 80  # Pixels.


def suite_chart(suite: SuiteResult) -> Chart | None:
    rows = cast("Rows", suite.figures.get("by_position"))
    if _all_have(rows, "positions", "mean_gap", "tokens"):
        return _gap_by_band(rows) if any(row["mean_gap"] for row in rows) else None
    if not _all_have(rows, "start_s", "before", "after"):
        return None
    end_s = rows[-1]["start_s"] + (rows[1]["start_s"] - rows[0]["start_s"] if rows[1:] else 1)
    rates = {role: [(row["start_s"], row[role]) for row in rows] for role in ("before", "after")}
    worse = cast("float | None", suite.figures.get("first_worse_s"))
    marks = [] if worse is None else [Mark("after", share(worse, end_s), f"Worse from {clock(worse)}")]
    return error_rates("Words wrong by position, over all recordings", rates, end_s, marks)


def _all_have(rows: object, *keys: str) -> bool:
    """Any suite may use the name of a figure for something else."""
    return (
        isinstance(rows, list)
        and bool(rows)
        and all(isinstance(r, dict) and r.keys() >= {*keys} for r in rows)
    )


def error_rates(
    title: str, rates: dict[str, list[tuple[float, float]]], end_s: float, marks: list[Mark]
) -> Chart:
    """Each rate holds from its second until the next one's."""
    scale = Scale.around([0, 0.1, *(rate for steps in rates.values() for _, rate in steps)], "fraction")
    lines = []
    for role, steps in rates.items():
        ends = [*(start for start, _ in steps[1:]), end_s]
        corners = ((at, rate) for (start, rate), end in zip(steps, ends, strict=True) for at in (start, end))
        lines.append(Line(role, [(share(at, end_s), scale.y(rate)) for at, rate in corners]))
    return Chart(title, clock_ticks(end_s), scale.ticks(), lines, marks=marks)


def token_gaps(before: Sample, after: Sample) -> Chart | None:
    """None unless both arms scored the very same tokens. In decode, each scores what it generated."""
    tokens = before.detail.get("tokens_sha256")
    if not tokens or tokens != after.detail.get("tokens_sha256") or "prompt_logprobs" in before.detail:
        return None
    was, now = (cast("list[float]", sample.detail.get("logprobs", [])) for sample in (before, after))
    if not any(gaps := [abs(one - other) for one, other in zip(was, now, strict=False)]):
        return None
    width = -(-len(gaps) // _MOST_POINTS)
    means = [fmean(gaps[start : start + width]) for start in range(0, len(gaps), width)]
    scale = Scale.around([0, *means], height=_SMALL)
    points = [(slot(index, len(means)), scale.y(mean)) for index, mean in enumerate(means)]
    across = [Tick(25 * quarter, str(max(1, len(gaps) * quarter // 4))) for quarter in range(5)]
    title = "Log-probability gap by token, in nats" + (f" (means of {width})" if width > 1 else "")
    return Chart(title, across, scale.ticks(), [Line("after", points)], height=_SMALL)


def _gap_by_band(rows: Rows) -> Chart:
    scale = Scale.around([0, *(row["mean_gap"] for row in rows)])
    dots = [
        Dot("after", slot(index, len(rows)), scale.y(row["mean_gap"]), _BAND.format(**row))
        for index, row in enumerate(rows)
    ]
    across = [
        Tick(dot.x, row["positions"].partition("-")[0] + "+") for dot, row in zip(dots, rows, strict=True)
    ]
    line = Line("after", [(dot.x, dot.y) for dot in dots])
    return Chart("Mean log-probability gap by position, in nats", across, scale.ticks(), [line], dots=dots)
