"""What a reply is held to, and the rules that follow from a request alone."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jsonschema
import pydantic_core
import referencing

from twinrun.suites import collapse, garbling
from twinrun.suites.client import Reply
from twinrun.suites.serving.wire import Body, Said


@dataclass(frozen=True)
class Rule:
    broken: str
    """Completes "3 of 8 requests ..."."""
    strict: bool = False
    """No sound server breaks it, however weak its model and however it rounds."""
    repeated: bool = False
    """A request that breaks it is sent again, and counts only if it breaks it every time."""


RULES = {
    "taken": Rule("are refused", strict=True),
    "answered": Rule("fail", strict=True),
    "stuck": Rule("end in a run of `!`", strict=True, repeated=True),
    "placed": Rule("hold a mark of reasoning as text", strict=True, repeated=True),
    "valid": Rule("break their schema, choices or pattern", strict=True, repeated=True),
    "forced": Rule("do not give the valid tool call that they demand", strict=True, repeated=True),
    "exact": Rule("do not give the text that they were held to", strict=True, repeated=True),
    "count": Rule("do not give `n` choices", strict=True, repeated=True),
    "within": Rule("sample a token outside `top_k` or `top_p`", strict=True, repeated=True),
    "varied": Rule("give the same sample where it should vary", strict=True, repeated=True),
    "own": Rule("answer with another request's code", strict=True),
    "adds_up": Rule("stream something else than the whole reply", repeated=True),
    "same_seed": Rule("give two answers for one seed", repeated=True),
    "same_cached": Rule("give another answer from the cache than without it", repeated=True),
    "expected": Rule("lack the expected answer", repeated=True),
    "right": Rule("are answered wrongly"),
    "called": Rule("do not make the tool call that is due"),
    "sound": Rule("give unsound text"),
    "ends": Rule("run into the token limit"),
    "reasons": Rule("come without reasoning"),
    "drafted": Rule("have next to no draft token accepted"),
}


@dataclass(frozen=True)
class Gauge:
    broken: str
    worse: Callable[[Sequence[float], Sequence[float]], bool]
    """Whether the second reading is clearly worse than the first."""


GAUGES = {
    # Rounding under 4-bit activations moves a short answer by a tenth of a nat or two a token.
    "nll": Gauge("give a far less likely answer", lambda was, now: now[0] > was[0] + 0.5),
    # Longer drafts lower the share that is accepted, and shorter ones the count. A fault lowers both.
    "acceptance": Gauge(
        "have far fewer draft tokens accepted",
        lambda was, now: all(new < 0.7 * old for old, new in zip(was, now, strict=True)),
    ),
}

_UNSOUND = {"stuck", "gibberish", "empty", "looping"}
# Logits that are all NaN pick token 0, which is `!` in most vocabularies.
_NAN_RUN = "!" * 16
_REASONING_MARKS = re.compile(r"</?think>|\[/?THINK\]|<\|channel\|>")


def of_the_request(body: Body, said: Said) -> dict[str, bool]:
    """Whether the reply keeps each rule that the request sets. One that cannot be told is left out."""
    texts = [text or "" for reply in said.choices for text in (reply.text, reply.reasoning)]
    given = json.dumps(body.get("messages") or body.get("prompt"), ensure_ascii=False)
    held: dict[str, bool | None] = {
        "stuck": not any(text.rstrip().endswith(_NAN_RUN) for text in texts),
        "sound": all(_is_sound(reply, given) for reply in said.choices),
        "placed": not any(map(_REASONING_MARKS.search, texts)) if "messages" in body else None,
        "count": len(said.choices) == body["n"] if "n" in body else None,
        "valid": _keeps_its_form(body, said),
        "forced": _makes_the_call(body, said),
    }
    return {rule: holds for rule, holds in held.items() if holds is not None}


def valid_calls(body: Body, reply: Reply) -> list[tuple[str, Any]] | None:
    """Each call's name and arguments. None if one does not fit the request's tools."""
    schemas, calls = _tools(body), [call.get("function") or {} for call in reply.tool_calls]
    if all(
        call.get("name") in schemas and _fits(call.get("arguments"), schemas[call["name"]]) for call in calls
    ):
        return [(call["name"], json.loads(call["arguments"])) for call in calls]
    return None


def schemas_of(body: Body) -> list[Any]:
    return [schema for schema in (_schema(body), *_tools(body).values()) if schema is not None]


def demanded_tool(body: Body) -> str | None:
    choice = body.get("tool_choice")
    return str(choice["function"]["name"]) if isinstance(choice, Mapping) and "function" in choice else None


def _tools(body: Body) -> dict[str, Any]:
    """Each one's schema, by its name."""
    functions = (tool["function"] for tool in body.get("tools") or () if "function" in tool)
    return {function["name"]: function.get("parameters") or {} for function in functions}


def _is_sound(reply: Reply, given: str) -> bool:
    odd = _UNSOUND.intersection(collapse.symptoms(reply, right=False, parsed=True, target=""))
    return not (odd or any(garbling.marks(text or "", given) for text in (reply.text, reply.reasoning)))


def _schema(body: Body) -> Any:
    form, given = body.get("response_format") or {}, (body.get("structured_outputs") or {}).get("json")
    if form.get("type") == "json_schema":
        return form["json_schema"].get("schema", {})
    if form.get("type") == "json_object":
        return {"type": "object"}
    return json.loads(given) if isinstance(given, str) else given


def _keeps_its_form(body: Body, said: Said) -> bool | None:
    """Of a reply that is cut, only a wrong start can be told."""
    limits, text = body.get("structured_outputs") or {}, said.text
    if said.reply.tool_calls or body.get("stop") or (said.cut and not text.strip()):
        return None
    if (schema := _schema(body)) is not None:
        return (None if _starts_json(text) else False) if said.cut else _fits(text, schema)
    if choices := limits.get("choice"):
        return any(choice.startswith(text) if said.cut else choice == text for choice in choices)
    if (pattern := limits.get("regex")) and not said.cut:
        return re.fullmatch(pattern, text) is not None
    return None


def _makes_the_call(body: Body, said: Said) -> bool | None:
    named = demanded_tool(body)
    if said.cut or not (named or body.get("tool_choice") == "required"):
        return None
    names = {name for name, _ in valid_calls(body, said.reply) or ()}
    return names == {named} if named else bool(names)


def _fits(text: Any, schema: Any) -> bool:
    try:
        value = json.loads(text)
    except (RecursionError, TypeError, ValueError):
        return False
    # With a registry of its own, the validator fetches no schema that a reference names.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    try:
        return bool(validator.is_valid(value))
    except referencing.exceptions.Unresolvable:
        return False


def _starts_json(text: str) -> bool:
    try:
        pydantic_core.from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return False
    return True
