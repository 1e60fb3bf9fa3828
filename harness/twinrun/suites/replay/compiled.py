"""The compiled path, which no hook can enter: compared by its log-probabilities."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from statistics import fmean
from typing import Any

from twinrun.suites import replies
from twinrun.suites.replay.readings import Distance, Text

_TOP = 20
SETTINGS = {"max_tokens": 16, "echo": True, "logprobs": _TOP, "return_tokens_as_token_ids": True}
# The rest of the probability is the difference of rounded numbers, and is no more exact than this.
_LEAST_REST = 1e-4


def read_texts(reply: Any, prompts: Sequence[Sequence[int]]) -> list[Text]:
    choices = sorted(replies.choices_of(reply), key=lambda choice: choice["index"])
    return [_text(choice["logprobs"], len(prompt)) for choice, prompt in zip(choices, prompts, strict=True)]


def _text(found: Any, length: int) -> Text:
    exact = [
        {_number(token): float(value) for token, value in top.items()} for top in found["top_logprobs"][1:]
    ]
    if not all(math.isfinite(value) for top in exact for value in top.values()):
        raise ValueError("not finite")
    # The text's own token is listed too, however unlikely it is.
    tops = [{token: round(top[token], 5) for token in nlargest(_TOP, top, top.__getitem__)} for top in exact]
    return Text(
        bits=hashlib.sha256(json.dumps(exact, sort_keys=True).encode()).hexdigest(),
        # The first token generated comes out of the prefill.
        read=tops[:length],
        decoded=tops[length:],
        generated=[_number(token) for token in found["tokens"][length:]],
    )


def _number(token: str) -> int:
    return int(token.removeprefix("token_id:"))


def distance(stocks: Sequence[Text], others: Sequence[Text]) -> Distance:
    pairs = list(zip(stocks, others, strict=True))
    return Distance(
        read=_mean(_kl(*tops) for one, other in pairs for tops in zip(one.read, other.read, strict=False)),
        decoded=_mean(kl for pair in pairs for kl in _while_together(*pair)),
    )


def _while_together(one: Text, other: Text) -> Iterator[float]:
    """Positions can be compared only while both have generated the same."""
    for own, theirs, *tops in zip(one.generated, other.generated, one.decoded, other.decoded, strict=False):
        if own != theirs:
            return
        yield _kl(*tops)


def _kl(stocks: Mapping[int, float], others: Mapping[int, float]) -> float:
    """Over stock's tokens, with all others as one. One that the other arm lacks gets the most that it can."""
    least = min(others.values())
    pairs = [(math.exp(own), math.exp(others.get(token, min(own, least)))) for token, own in stocks.items()]
    rest = [max(1 - sum(pair[side] for pair in pairs), _LEAST_REST) for side in (0, 1)]
    return sum(p * math.log(p / max(q, 1e-30)) - p + q for p, q in [*pairs, (rest[0], rest[1])] if p)


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0.0])
