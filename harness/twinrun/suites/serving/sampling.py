"""Sampling: sound text above temperature 0, seeds, `top_k`, `top_p` and `n`."""

import math
from functools import partial
from typing import Any

from twinrun.suites.offered import Kind
from twinrun.suites.serving.cases import Case, Check, Server, Try
from twinrun.suites.serving.texts import NAMES, THINGS
from twinrun.suites.serving.wire import Position

_TOKENS, _CHAT_TOKENS = 12, 128
# A checkpoint's generation config would otherwise fill these in, and reorder the tokens.
_PLAIN = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "ignore_eos": True}
_TOP_K, _TOP_P, _LISTED = 2, 0.3, 5
# Kernels that sample by rejection find the edge of the set only to within their rounding.
_SLACK = 0.05


def _story(seed: int, server: Server, **settings: Any) -> Try:
    prompt = f"When {NAMES[seed % len(NAMES)]} opened the door of the {THINGS[seed % len(THINGS)]},"
    body = {"prompt": prompt, "max_tokens": _TOKENS, "temperature": 1, "seed": seed, **_PLAIN}
    return server.ask(body | settings, cold=True)


def _completes(seed: int, server: Server) -> Try:
    return _story(seed, server, temperature=0.7, top_p=0.95, max_tokens=32, ignore_eos=False)


def _chats(seed: int, server: Server) -> Try:
    text = f"In one sentence, what might {NAMES[seed]} keep in the {THINGS[seed]}?"
    return server.chat(text, _CHAT_TOKENS, temperature=0.6, top_p=0.95, seed=seed)


def _repeats(seed: int, server: Server) -> Try:
    first, second = (_story(seed, server, logprobs=1) for _ in range(2))
    return first.judged(first.said.nll, same_seed=first.said.text == second.said.text)


def _varies_by_seed(seed: int, server: Server) -> Try:
    tries = [_story(seed + step * len(NAMES), server) for step in range(3)]
    return tries[0].judged(varied=len({tried.said.text for tried in tries}) > 1)


def _varies_by_choice(seed: int, server: Server) -> Try:
    tried = _story(seed, server, n=3)
    return tried.judged(varied=len({reply.text for reply in tried.said.choices}) > 1)


def _stays_within(option: str, seed: int, server: Server) -> Try:
    settings = {"top_k": _TOP_K, "temperature": 2} if option == "top_k" else {"top_p": _TOP_P}
    tried = _story(seed, server, logprobs=_LISTED, return_tokens_as_token_ids=True, max_tokens=24, **settings)
    if not any(len(at.likeliest) >= _LISTED for at in tried.said.positions):
        return tried
    likelier = list(map(_likelier, tried.said.positions))
    inside = [len(them) < _TOP_K if option == "top_k" else sum(them) < _TOP_P + _SLACK for them in likelier]
    return tried.judged(within=all(inside))


def _likelier(at: Position) -> list[float]:
    """The probabilities of the tokens that are clearly likelier than the sampled one."""
    return [math.exp(logprob) for logprob in at.likeliest.values() if logprob > at.logprob + _SLACK]


SAMPLING = Check(
    Kind.SAMPLING,
    [
        *(Case(partial(_completes, seed), "sound", "completions") for seed in range(16)),
        *(Case(partial(_chats, seed), "sound", "chat") for seed in range(16)),
        *(Case(partial(_repeats, seed), "same_seed", "the same seed") for seed in range(16)),
        *(Case(partial(_varies_by_seed, seed), "varied", "other seeds") for seed in range(3)),
        *(Case(partial(_varies_by_choice, seed), "varied", "n") for seed in range(3)),
        *(
            Case(partial(_stays_within, option, seed), "within", option)
            for option in ("top_k", "top_p")
            for seed in range(4)
        ),
    ],
)
