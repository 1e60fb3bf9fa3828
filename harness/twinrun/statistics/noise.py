"""How much an arm's answers change when nothing else does."""

from collections.abc import Iterable, Mapping


def flip_rate(first: Mapping[str, float], second: Mapping[str, float]) -> float | None:
    """Among the questions that both passes answered, the share whose score differs."""
    both = first.keys() & second.keys()
    return sum(first[question] != second[question] for question in both) / len(both) if both else None


def unstable(passes: Iterable[Mapping[str, float]]) -> set[str]:
    """The questions whose score was not the same in every pass that answered them."""
    seen: dict[str, float] = {}
    return {
        question
        for scores in passes
        for question, score in scores.items()
        if seen.setdefault(question, score) != score
    }
