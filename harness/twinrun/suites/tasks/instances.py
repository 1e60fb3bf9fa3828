"""Put lm-eval's requests to a server."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from twinrun.errors import BadInput
from twinrun.suites.client import Client, Reply
from twinrun.suites.tasks.options import TaskSpec

# What lm-eval's `local-completions` sends unless the task says otherwise.
_MAX_TOKENS, _SEED = 256, 1234
_TOKEN_LIMITS = ("max_tokens", "max_gen_toks", "max_new_tokens", "max_completion_tokens")
# vLLM refuses more.
_MAX_STOPS = 4
_THINKING_STARTS, _THINKING_ENDS = "<think>", "</think>"


@dataclass(frozen=True)
class Likelihood:
    logprob: float
    greedy: bool
    """Whether the continuation is what greedy decoding would write."""
    nats_a_token: float
    """Over the context too."""


def for_lm_eval(response: Reply | Likelihood) -> str | tuple[float, bool]:
    return (response.text or "") if isinstance(response, Reply) else (response.logprob, response.greedy)


def settings_for(generation_kwargs: Mapping[str, Any], spec: TaskSpec) -> dict[str, Any]:
    given = {key: value for key, value in generation_kwargs.items() if key != "do_sample"}
    limits = [given.pop(key) for key in _TOKEN_LIMITS if key in given]
    until = given.pop("until", None) or []
    settings = {
        "temperature": 0,
        "seed": _SEED,
        **given,
        **spec.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True),
        "max_tokens": spec.max_tokens or (limits[0] if limits else _MAX_TOKENS),
        "stop": [stop for stop in ([until] if isinstance(until, str) else until) if stop],
    }
    if (spec.top_p or spec.top_k) and not settings["temperature"]:
        raise BadInput(f"At temperature 0, top_p and top_k change nothing. Give {spec.name} a temperature.")
    if spec.thinking is not None:
        # Templates name the switch in one of two ways, and ignore the other.
        switches = {"enable_thinking": spec.thinking, "thinking": spec.thinking}
        settings["chat_template_kwargs"] = settings.get("chat_template_kwargs", {}) | switches
    return settings


def generate(client: Client, prompt: str, settings: Mapping[str, Any], spec: TaskSpec) -> Reply:
    """By chat, `prompt` is the messages as JSON."""
    # The server would also stop inside the reasoning, so there the answer is cut here instead.
    sent = 0 if spec.chat and spec.thinking is not False else _MAX_STOPS
    stops = settings["stop"]
    settings = {**settings, "stop": stops[:sent]}
    if not spec.chat:
        return _cut(client.complete(prompt, **settings), stops[sent:])
    messages = json.loads(prompt)
    if messages[-1]["role"] == "assistant":
        settings |= {"continue_final_message": True, "add_generation_prompt": False}
    return _cut(_apart_from_reasoning(client.chat(messages, **settings)), stops[sent:])


def loglikelihood(client: Client, context: str, continuation: str) -> Likelihood:
    tokens, _ = client.tokenize(context + continuation)
    # As in lm-eval, a space at the end of the context belongs to the continuation's first token.
    start = len(client.tokenize(context.rstrip())[0])
    if start == 0:
        # Nothing predicts a first token. lm-eval puts EOS before it, whose id the server does not tell.
        opening, _ = client.tokenize("\n")
        tokens, start = opening + tokens, len(opening)
    scored = client.score(tokens)
    greedy = scored.best[start:] == tokens[start:]
    return Likelihood(sum(scored.logprobs[start:]), greedy, -fmean(scored.logprobs))


def _apart_from_reasoning(reply: Reply) -> Reply:
    """A server without a reasoning parser leaves the thinking in the answer."""
    text = reply.text or ""
    if reply.reasoning:
        return replace(reply, text=reply.text and text.lstrip())
    if _THINKING_ENDS not in text and not text.lstrip().startswith(_THINKING_STARTS):
        return reply
    reasoning, _, answer = text.partition(_THINKING_ENDS)
    return replace(reply, text=answer.lstrip(), reasoning=reasoning.lstrip().removeprefix(_THINKING_STARTS))


def _cut(reply: Reply, stops: list[str]) -> Reply:
    text = reply.text or ""
    if not (found := [stop for stop in stops if stop in text]):
        return reply
    first = min(found, key=text.index)
    return replace(reply, text=text[: text.index(first)], finish_reason="stop", stop_string=first)
