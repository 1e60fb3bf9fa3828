"""A check is a list of cases, each of which sends a request or a few and says which rules held."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.offered import Kind
from twinrun.suites.serving import rules, wire
from twinrun.suites.serving.wire import Body, Said

# Templates name the switch in one of two ways, and ignore the other.
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
# Of a server that does not say.
_USUAL_ROOM = 4096


class NotOffered(Exception):
    """The server has no such feature."""


@dataclass(frozen=True)
class Try:
    prompt: str
    """Two arms are compared on a case only where this is the same."""
    said: Said
    held: Mapping[str, bool]
    gauges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    where: str = ""
    """In place of the case's."""

    def judged(self, gauges: Mapping[str, Sequence[float]] = {}, **held: bool) -> "Try":
        return Try(self.prompt, self.said, {**self.held, **held}, {**self.gauges, **gauges}, self.where)


@dataclass
class Server:
    """One arm, for one pass."""

    client: Client
    context_tokens: int
    kept: dict[str, Any] = field(default_factory=dict)
    """What the cases of a check share."""
    lost: tuple[str, str] | None = None
    """The question at which it stopped answering, and the error."""

    @cached_property
    def room(self) -> int:
        """The tokens that a prompt and its answer may have."""
        try:
            return self.client.offer(
                "/tokenize", {"prompt": "1"}, lambda it: int(json.loads(it)["max_model_len"])
            )
        except RequestFailed:
            return _USUAL_ROOM

    def ask(self, body: Body, *, cold: bool = False) -> Try:
        said = wire.send(self.client, body, cold=cold)
        prompt = body["prompt"] if isinstance(body.get("prompt"), str) else _shown(body)
        return Try(prompt, said, rules.of_the_request(body, said))

    def chat(self, text: str, tokens: int, *, cold: bool = False, **settings: Any) -> Try:
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": min(tokens, self.room // 8)}
        return self.ask(body | settings, cold=cold)


@dataclass(frozen=True)
class Case:
    run: Callable[[Server], Try]
    rule: str
    """The one that it is there for. Where stock does not keep it, the case's part counts as not asked."""
    part: str = ""
    where: str = ""
    """Tells cases of one part apart, such as those that are streamed."""
    name: str = ""


@dataclass(frozen=True)
class Check:
    kind: Kind | None
    cases: Sequence[Case]
    one_at_a_time: bool = False


def _shown(body: Body) -> str:
    return json.dumps(body.get("messages") or body.get("prompt"), ensure_ascii=False)
