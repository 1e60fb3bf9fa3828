"""The texts that both arms score."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinrun.suites import gsm8k, problems

# More than any tokenizer gets out of word problems, so that a long text always fills its tokens.
_CHARACTERS_A_TOKEN = 5
_RECALL_EVERY = 4


@dataclass(frozen=True)
class Texts:
    source: str
    problems: Sequence[gsm8k.Problem]

    def worked(self, count: int) -> list[str]:
        return self._each(_worked, count)

    def openings(self, count: int) -> list[str]:
        return self._each(_opening, count)

    def long(self, count: int, tokens: int) -> list[str]:
        return [self._long(seed, tokens * _CHARACTERS_A_TOKEN) for seed in range(count)]

    def _each(self, form: Callable[[gsm8k.Problem], str], count: int) -> list[str]:
        """When the problems run out, each comes again after another one, which makes it a new text."""
        size = len(self.problems)
        following = (
            f"{_worked(self.problems[(index + step) % size])}\n\n{form(problem)}"
            for step in range(1, size)
            for index, problem in enumerate(self.problems)
        )
        return list(itertools.islice(itertools.chain(map(form, self.problems), following), count))

    def _long(self, seed: int, characters: int) -> str:
        """Some problems come back from far earlier: only attention that reaches there finds them easy."""
        fresh = self._shuffled(seed)
        recalled = (index for index in itertools.count() if index % _RECALL_EVERY != _RECALL_EVERY - 1)
        parts: list[str] = []
        while characters > 0:
            recall = len(parts) > _RECALL_EVERY and len(parts) % _RECALL_EVERY == _RECALL_EVERY - 1
            parts.append(parts[next(recalled)] if recall else _worked(next(fresh)))
            characters -= len(parts[-1])
        return "\n\n".join(parts)

    def _shuffled(self, seed: int) -> Iterator[gsm8k.Problem]:
        draw = random.Random(seed)
        while True:
            yield from draw.sample(self.problems, len(self.problems))


def find_texts(gsm8k_dir: Path | None) -> Texts:
    if splits := gsm8k.at_hand(gsm8k_dir):
        return Texts(str(gsm8k_dir or gsm8k.REPOSITORY), splits["test"] + splits["train"])
    splits = problems.splits()
    return Texts(problems.SOURCE, splits["test"] + splits["train"])


def _opening(problem: gsm8k.Problem) -> str:
    return f"Question: {problem['question']}\nAnswer:"


def _worked(problem: gsm8k.Problem) -> str:
    return f"{_opening(problem)} {problem['answer']}"
