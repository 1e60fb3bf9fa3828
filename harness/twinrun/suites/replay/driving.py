"""Leads one arm through the replay, with ordinary requests that carry its orders."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from twinrun.runtimes.base import Event
from twinrun.suites import replies
from twinrun.suites.client import Client
from twinrun.suites.inside import Within
from twinrun.suites.replay import compiled
from twinrun.suites.replay.readings import Reading, Tensor, Text, Worst
from twinrun.suites.replay.shapes import Shape, prompts, shapes

# The key of `inside/orders.py`, which this side cannot import.
_ORDERS = "twinrun_replay"
_TEXTS, _TEXT_TOKENS = 6, 112
# The first rank has reported before its reply comes. The others are a moment behind.
_REPORT_S = 30

_Result = TypeVar("_Result")


class CannotReplay(Exception):
    pass


@dataclass(frozen=True)
class Script:
    """The same for both arms."""

    text: str
    longest: int
    cap: int
    key: str
    """A hash of all that shapes a recording."""


class Driver:
    def __init__(self, script: Script, client: Client, arm: Within, ranks: int) -> None:
        self._script, self._client, self._arm, self._ranks = script, client, arm, ranks
        self.compared = Reading(role=arm.role)

    def record(self) -> Reading:
        """Stock's part: the recording, each module's noise, and the compiled path with its floor."""
        recording = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
        size = sum(report.get("bytes", 0) for report in self._act("record", recording))
        self._raise_trouble()
        noise = self._reading(self._act("nudge", recording))
        self._raise_trouble()
        if noise.astray or noise.unshared or noise.unrecorded:
            raise CannotReplay("stock does not repeat its own steps")
        texts, jittering = self._texts(), Shape("texts", [len(text) for text in self._passages])
        order = self._order("jitter", recording, jittering, secrets.token_hex(8))
        jittered = self._ask(self._passages, compiled.SETTINGS, order, self._read_texts(self._passages))
        self._reports(order)
        self._raise_trouble()
        found = {"recording": recording, "recorded_bytes": size, "floor": compiled.distance(texts, jittered)}
        return noise.model_copy(update={**found, "texts": texts})

    def compare(self, recording: str) -> Reading:
        """After's part. Whatever goes wrong, `compared` keeps what the modules have shown."""
        self.compared = reading = self._reading(self._act("compare", recording))
        self._raise_trouble()
        return reading if reading.unrecorded else reading.model_copy(update={"texts": self._texts()})

    def _raise_trouble(self) -> None:
        if trouble := next((event["trouble"] for event in self._arm.events() if "trouble" in event), None):
            raise CannotReplay(trouble)

    def ask_plainly(self) -> None:
        for _, batch, settings in self._requests():
            self._ask(batch, settings, None, replies.choices_of)
        self._texts()

    @cached_property
    def _tokens(self) -> tuple[list[int], int]:
        return self._client.tokenize(self._script.text)

    @cached_property
    def _batches(self) -> list[tuple[Shape, list[list[int]]]]:
        tokens, room = self._tokens
        chosen = shapes(self._script.longest, room)
        return list(zip(chosen, prompts(chosen, tokens), strict=True))

    def _requests(self) -> Iterator[tuple[Shape, list[list[int]], dict[str, Any]]]:
        """A shape that is to find its beginning cached takes the salt of the one before it."""
        salt = ""
        for shape, batch in self._batches:
            salt = salt if shape.cached else secrets.token_hex(16)
            yield shape, batch, {"max_tokens": shape.tokens, "cache_salt": salt}

    @cached_property
    def _passages(self) -> list[list[int]]:
        tokens, room = self._tokens
        length = min(_TEXT_TOKENS, room // 2)
        return prompts([Shape("texts", range(length - _TEXTS, length))], tokens)[0]

    def _texts(self) -> list[Text]:
        return [
            self._ask([text], compiled.SETTINGS, None, self._read_texts([text]))[0] for text in self._passages
        ]

    def _read_texts(self, texts: list[list[int]]) -> Callable[[Any], list[Text]]:
        return lambda reply: compiled.read_texts(reply, texts)

    def _act(self, act: str, recording: str) -> list[Event]:
        """Go through all the shapes, and give each rank's report."""
        ticket, left = secrets.token_hex(8), sum(shape.steps for shape, _ in self._batches)
        for shape, batch, settings in self._requests():
            order = self._order(act, recording, shape, ticket) | {"steps_left": left}
            self._ask(batch, settings, order, replies.choices_of)
            left -= shape.steps
        return self._reports(order)

    def _order(self, act: str, recording: str, shape: Shape, ticket: str) -> dict[str, object]:
        place = {"shelf": self._script.key, "recording": recording, "cap": self._script.cap}
        batch = {"shape": shape.name, "requests": len(shape.lengths), "late": shape.late, "steps_left": 0}
        return {"act": act, "ticket": ticket, **place, **batch}

    def _reports(self, last: dict[str, object]) -> list[Event]:
        order = last | {"act": "report", "requests": 1, "late": False}
        self._ask([self._tokens[0][:2]], {"max_tokens": 1}, order, replies.choices_of)
        deadline = time.monotonic() + _REPORT_S
        while True:
            events = self._arm.events()
            if len(reports := [e for e in events if e.get("ticket") == order["ticket"]]) >= self._ranks:
                return reports
            if time.monotonic() > deadline:
                raise CannotReplay(f"{len(reports)} of {self._ranks} workers took its orders")
            time.sleep(0.1)

    def _ask(
        self,
        batch: list[list[int]],
        settings: dict[str, Any],
        order: dict[str, object] | None,
        read: Callable[[Any], _Result],
    ) -> _Result:
        # With a salt of its own, nothing is skipped as cached, and nothing overwritten is ever used again.
        body = {"prompt": batch, "temperature": 0, "ignore_eos": True, "cache_salt": secrets.token_hex(16)}
        body |= {"vllm_xargs": {_ORDERS: json.dumps(order)}} if order else {}
        return self._client.post(
            "/v1/completions", body | settings, lambda content: read(json.loads(content))
        )

    def _reading(self, reports: Sequence[Event]) -> Reading:
        def gathered(key: str) -> list[Any]:
            return [each for report in reports for each in report.get(key, ())]

        tensors: dict[str, Tensor] = {}
        norms = dict(gathered("norms"))
        for module, name, measures in gathered("tensors"):
            worst = tensors.setdefault(name, Tensor(module=module, norm=norms.get(name, 0))).worst
            for measure, found in measures.items():
                worst[measure] = max(Worst(*found), worst.get(measure, Worst(*found)))
        places = [event for event in self._arm.events() if "place" in event]
        return Reading(
            role=self._arm.role,
            unrecorded=any(report.get("unrecorded") for report in reports),
            tensors=tensors,
            ran=gathered("ran"),
            **{key: list(dict.fromkeys(gathered(key))) for key in ("idle", "unshared", "astray")},
            **{
                place: sorted({(event["path"], event["mark"]) for event in places if event["place"] == place})
                for place in ("loading", "elsewhere")
            },
        )
