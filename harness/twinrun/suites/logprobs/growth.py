"""Whether a loss grows late in the context, where some loss throughout is to be expected."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from twinrun.records.deltas import Delta, Metric
from twinrun.records.verdicts import Verdict
from twinrun.statistics import Rule, paired

Texts = Mapping[str, Sequence[float]]
"""By text, the log-probability of each token."""

# The late loss has to pass so many times the early one, by so many tolerances.
_TIMES, _TOLERANCES = 2, 4


def late_loss(suite: str, metric: Metric, before: Texts, after: Texts, alpha: float) -> Delta | None:
    """The metric's delta, which decides only if the loss is far larger than early in the same texts."""
    least = _TOLERANCES * (metric.tolerance or 0)

    def rise(score: Callable[[Sequence[float]], float]) -> Delta | None:
        first, second = ([{name: score(text) for name, text in arm.items()}] for arm in (before, after))
        return paired(suite, metric.model_copy(update={"tolerance": least}), first, second, Rule(alpha=alpha))

    late, excess = rise(_late), rise(lambda text: _late(text) - _TIMES * _early(text))
    if late is None or excess is None:
        return None
    early = (late.delta - excess.delta) / _TIMES
    # An early gain gives an excess too, so the late loss has to pass the limit by itself as well.
    if min(late.delta, excess.delta) <= least:
        note = (
            f"It is not far beyond the loss in the texts' first quarter, which is {early:.2g} nats a token."
        )
        return late.model_copy(update={"informational": True, "note": note})
    shown = late.verdict is excess.verdict is Verdict.REGRESSED
    finding = (
        f"in the second half of the long texts, where after loses {late.delta:.2g} nats a token, "
        f"against {early:.2g} in their first quarter"
    )
    verdict = Verdict.REGRESSED if shown else Verdict.UNDECIDED
    return late.model_copy(update={"verdict": verdict, "finding": finding, "note": None})


def _late(logprobs: Sequence[float]) -> float:
    return -fmean(logprobs[len(logprobs) // 2 :])


def _early(logprobs: Sequence[float]) -> float:
    return -fmean(logprobs[: max(len(logprobs) // 4, 1)])
