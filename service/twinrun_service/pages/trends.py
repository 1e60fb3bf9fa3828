"""A target's scores over its runs, as charts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twinrun.records.deltas import Delta
from twinrun.records.results import RunSummary, SuiteResult, TargetResult
from twinrun.reports import phrases
from twinrun_service.nightly.findings import Shift
from twinrun_service.pages import links
from twinrun_service.pages.charts import Chart, Dot, Line, Mark, Scale, Tick, share, slot, stretches
from twinrun_service.pages.wording import label, moment

_DATES = 5


@dataclass(frozen=True)
class Measure:
    """One target in one run."""

    run: RunSummary
    target: TargetResult

    @property
    def image(self) -> str:
        """Before any patch."""
        return phrases.short(self.target.arms.after.base_digest) or self.target.arms.after.image

    def suite(self, name: str) -> SuiteResult | None:
        return next((suite for suite in self.target.suites if suite.name == name), None)

    def delta(self, suite: str, metric: str) -> Delta | None:
        return next((d for d in self.target.deltas if (d.suite, d.metric) == (suite, metric)), None)

    def scores(self, suite: str, metric: str) -> dict[str, float]:
        """By arm. One that never served is not among them."""
        if delta := self.delta(suite, metric):
            return {"before": delta.before, "after": delta.after}
        scores = found.scores if (found := self.suite(suite)) else {}
        return {role: own[metric] for role, own in scores.items() if metric in own and role != "reference"}


def trends(measures: Sequence[Measure], shifts: Sequence[Shift]) -> list[Chart]:
    """The measures are of one target, the oldest first."""
    paired = dict.fromkeys((d.suite, d.metric) for m in measures for d in m.target.deltas if d.primary)
    suites = {suite for suite, _ in paired}
    lone = dict.fromkeys(
        (suite.name, metric)
        for measure in measures
        for suite in measure.target.suites
        for metric in suite.scores.get("after", {})
        if suite.name not in suites
    )
    return [_trend(measures, shifts, suite, metric) for suite, metric in paired | lone]


def _trend(measures: Sequence[Measure], shifts: Sequence[Shift], suite: str, metric: str) -> Chart:
    deltas = [measure.delta(suite, metric) for measure in measures]
    scores = [measure.scores(suite, metric) for measure in measures]
    last = next(filter(None, reversed(deltas)), None)
    unit = last.unit if last else ""
    ends = [_ends(delta) for delta in deltas]
    values = [*(value for own in scores for value in own.values()), *(v for end in ends for v in end or ())]
    scale = Scale.around((min(max(v, 0), 1) for v in values) if unit == "fraction" else values, unit)
    count = len(measures)

    def y(value: float) -> float:
        return scale.y(min(max(value, scale.low), scale.high))

    dots = [
        _dot(measure, delta, role, slot(index, count), y(own[role]), phrases.amount(own[role], unit))
        for role in ("before", "after")
        for index, (measure, delta, own) in enumerate(zip(measures, deltas, scores, strict=True))
        if role in own
    ]
    points = [(slot(i, count), y(own["after"])) if "after" in own else None for i, own in enumerate(scores)]
    spans = [end and (index, y(end[0]), y(end[1])) for index, end in enumerate(ends)]
    remarks = [] if not last or last.higher_is_better else ["lower is better"]
    remarks += ["decides nothing"] if last and last.informational else []
    every = -(-count // _DATES)
    return Chart(
        title=f"{suite}: {metric}" + (f" ({'; '.join(remarks)})" if remarks else ""),
        across=[
            Tick(slot(i, count), _day(measures[i].run)) for i in range((count - 1) % every, count, every)
        ],
        up=scale.ticks(),
        lines=[Line("after", stretch) for stretch in stretches(points)],
        bands=[_band(stretch, count) for stretch in stretches(spans)],
        dots=dots,
        marks=list(_marks(measures, shifts, suite)),
    )


def _ends(delta: Delta | None) -> tuple[float, float] | None:
    """The interval of the change, laid on before's score."""
    if delta is None or delta.low is None or delta.high is None:
        return None
    return delta.before + delta.low, delta.before + delta.high


def _band(spans: list[tuple[int, float, float]], count: int) -> Line:
    """In steps, since each interval is one run's own."""
    edges = [(share(index + side, count), low, high) for index, low, high in spans for side in (0, 1)]
    return Line("after", [*((x, high) for x, _, high in edges), *((x, low) for x, low, _ in reversed(edges))])


def _dot(measure: Measure, delta: Delta | None, role: str, x: float, y: float, score: str) -> Dot:
    title = f"{moment(measure.run.created_at)}: {role} {score}"
    if role == "before":
        return Dot(role, x, y, title)
    bad = delta is not None and delta.decides and delta.verdict.exit_code == 1
    title += f", {label(delta.verdict).lower()}" if delta and delta.decides else ""
    return Dot("bad" if bad else role, x, y, title, links.to("runs", measure.run.id))


def _marks(measures: Sequence[Measure], shifts: Sequence[Shift], suite: str) -> Iterator[Mark]:
    """Each stands between two runs."""
    asked = None
    for index, measure in enumerate(measures):
        x = share(index, len(measures))
        if index and measure.image != measures[index - 1].image:
            yield Mark("image", x, f"New image: {measure.image}")
        if found := measure.suite(suite):
            was, asked = asked, (measure.target.arms.after.model, found.protocol.get("sha256"))
            if was not in (None, asked):
                yield Mark("setup", x, "Another checkpoint or other questions")
    for shift in shifts:
        if earlier := sum(measure.run.created_at <= shift.accepted_at for measure in measures):
            yield Mark("shift", share(earlier, len(measures)), "Shift accepted")


def _day(run: RunSummary) -> str:
    return f"{run.created_at.day} {run.created_at:%b}"
