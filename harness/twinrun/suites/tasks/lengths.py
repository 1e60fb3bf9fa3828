"""How long the arms' answers are. No score shows an answer that has grown fourfold, and its cost does."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from twinrun.records.samples import Sample

# Fewer answers can change their mean as much by one that loops.
_FEWEST, _NEWS_RATIO = 16, 1.5


def figures(before: Sequence[Sample], after: Sequence[Sample]) -> dict[str, int]:
    """The mean characters of the answers, and of the reasoning if there is any."""
    found = {}
    for part, pairs in _by_part(before, after).items():
        for side, lengths in zip(("before", "after"), zip(*pairs, strict=True), strict=False):
            found[f"{part}_characters_{side}"] = round(fmean(lengths))
    return found


def news(suite: str, before: Sequence[Sample], after: Sequence[Sample]) -> Iterator[str]:
    for part, pairs in _by_part(before, after).items():
        was, now = (fmean(lengths) for lengths in zip(*pairs, strict=True))
        # Most of the change has to run one way.
        steady = abs(now - was) > 0.5 * fmean(abs(new - old) for old, new in pairs)
        if len(pairs) >= _FEWEST and steady and max(was, now) >= _NEWS_RATIO * min(was, now):
            times = f"{now / was:.2g} times as long" if was else "new"
            yield f"On {suite}, after's {part} is {times}: {now:,.0f} characters against {was:,.0f}."


def _by_part(before: Sequence[Sample], after: Sequence[Sample]) -> dict[str, list[tuple[int, int]]]:
    was, now = (
        {s.question: (len(s.answer or ""), len(s.reasoning or "")) for s in arm if not s.error}
        for arm in (before, after)
    )
    both = [question for question in now if question in was]
    parts = {
        part: [(was[q][at], now[q][at]) for q in both] for at, part in enumerate(("answer", "reasoning"))
    }
    return {part: pairs for part, pairs in parts.items() if any(map(any, pairs))}
