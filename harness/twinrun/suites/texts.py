"""The texts that both arms score."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinrun.local import problems
from twinrun.suites import gsm8k

# More than any tokenizer gets out of word problems, so that a long text always fills its tokens.
_CHARACTERS_A_TOKEN = 5
_RECALL_EVERY = 4


@dataclass(frozen=True)
class Texts:
    source: str
    problems: Sequence[gsm8k.Problem]

    def worked(self, count: int) -> list[str]:
        return [_worked(problem) for problem in self.problems[:count]]

    def openings(self, count: int) -> list[str]:
        return [_opening(problem) for problem in self.problems[:count]]

    def long(self, count: int, tokens: int) -> list[str]:
        return [self._long(seed, tokens * _CHARACTERS_A_TOKEN) for seed in range(count)]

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
