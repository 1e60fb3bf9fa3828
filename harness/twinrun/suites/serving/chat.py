"""Chat, tool calls and structured output: what templates, parsers and grammars do."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, product
from typing import Any

from twinrun.suites.offered import Kind
from twinrun.suites.serving import rules
from twinrun.suites.serving.cases import NO_THINKING, Case, Check, Server, Try
from twinrun.suites.serving.texts import NAMES

_THINKING_TOKENS, _ANSWER_TOKENS = 512, 96
_CITIES = ["Berlin", "Cairo", "Lima", "Oslo", "Paris", "Rome", "Tokyo", "Zürich"]
_MINUTES = (5, 10, 12, 20, 25, 30, 45, 50)


def _object(**properties: Any) -> dict[str, Any]:
    required = list(properties)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _tool(name: str, description: str, **arguments: Any) -> dict[str, Any]:
    function = {"name": name, "description": description, "parameters": _object(**arguments)}
    return {"type": "function", "function": function}


# Every value is bounded, so that even a weak model comes to an end.
_CITY, _NUMBER = {"type": "string", "enum": _CITIES}, {"type": "integer", "minimum": 1, "maximum": 99}
_TOOLS = [
    _tool("get_weather", "Look up today's weather in a city.", city=_CITY),
    _tool("set_timer", "Start a kitchen timer.", minutes=_NUMBER),
]
_DUE: list[tuple[str, str, dict[str, Any]]] = [
    asked
    for city, minutes in zip(_CITIES, _MINUTES, strict=True)
    for asked in (
        (f"What is the weather in {city} today?", "get_weather", {"city": city}),
        (f"Set a timer for {minutes} minutes.", "set_timer", {"minutes": minutes}),
    )
]
_SCHEMAS = [
    _object(city=_CITY, visited={"type": "boolean"}),
    _object(trip=_object(city=_CITY, days=_NUMBER), rating={"enum": ["good", "bad", None]}),
    _object(stops={"type": "array", "items": _CITY, "minItems": 2, "maxItems": 3}),
]
_PATTERNS = [r"[A-Z]{2}-[0-9]{3}", r"(yes|no), [1-9] (days|weeks)\."]


def _tells_the_name(pet: str, name: str, thinks: bool, server: Server) -> Try:
    fact, question = f"My {pet} is called {name}.", f"What is my {pet} called?"
    settings: dict[str, Any] = {} if thinks else dict(NO_THINKING)
    if pet == "cat":
        turns = ("user", fact), ("assistant", "That is a fine name."), ("user", question)
        settings["messages"] = [{"role": role, "content": text} for role, text in turns]
    tried = server.chat(f"{fact} {question}", _THINKING_TOKENS if thinks else _ANSWER_TOKENS, **settings)
    reasons = {"reasons": bool(tried.said.reply.reasoning)} if thinks else {}
    return tried.judged({}, right=name in tried.said.text, **reasons)


def _calls(due: tuple[str, str, Any], choice: str, stream: bool, server: Server) -> Try:
    text, name, arguments = due
    how = {"type": "function", "function": {"name": name}} if choice == "named" else choice
    settings: dict[str, Any] = {"tools": _TOOLS, "tool_choice": how, "stream": stream, **NO_THINKING}
    tried = server.chat(text, _THINKING_TOKENS // 2, **settings)
    calls = rules.valid_calls(settings, tried.said.reply)
    return tried.judged(called=calls == ([(name, arguments)] if name else []), ends=not tried.said.cut)


def _keeps_to(form: dict[str, Any], seed: int, thinks: bool, server: Server) -> Try:
    text = f"Describe a trip to {_CITIES[seed % len(_CITIES)]}, in the form that is required."
    settings = {**form, "temperature": 0.7, "seed": seed, "stream": seed % 3 == 0}
    settings |= {} if thinks else NO_THINKING
    tried = server.chat(text, _THINKING_TOKENS if thinks else _ANSWER_TOKENS, **settings)
    said = tried.said
    # These patterns are short, so an answer that fills the limit has left its pattern.
    astray = said.cut and not said.reply.reasoning and "regex" in form.get("structured_outputs", ())
    return tried.judged({}, ends=not said.cut, **({"valid": False} if astray else {}))


def _tool_cases() -> Iterator[Case]:
    idle = [(f"Say hello to {name}.", "", None) for name in NAMES[:2]]
    for stream in (False, True):
        for choice in ("auto", "named", "required"):
            rule, asked = ("called", [*_DUE, *idle]) if choice == "auto" else ("forced", _DUE[-4:])
            for due in asked:
                yield Case(partial(_calls, due, choice, stream), rule, choice, "streamed" * stream)


def _structured_cases() -> Iterator[Case]:
    schemas = [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "trip", "schema": schema}}}
        for schema in _SCHEMAS
    ]
    forms: dict[str, list[dict[str, Any]]] = {
        "schemas": schemas * 2,
        "choices": [{"structured_outputs": {"choice": _CITIES[at::2]}} for at in (0, 1)] * 2,
        "patterns": [{"structured_outputs": {"regex": pattern}} for pattern in _PATTERNS] * 2,
    }
    for part, each in forms.items():
        for seed, form in enumerate(each):
            yield Case(partial(_keeps_to, form, seed, False), "valid", part)
    for seed, form in zip(range(10, 14), cycle(schemas)):
        yield Case(partial(_keeps_to, form, seed, True), "valid", "schemas", "thinking allowed")


CHAT = Check(
    Kind.CHAT,
    [
        Case(partial(_tells_the_name, pet, name, thinks), "sound", where="thinking allowed" * thinks)
        for (pet, thinks), name in product(
            [("dog", True), ("horse", False), ("cat", True), ("parrot", False)], NAMES
        )
    ],
)
TOOLS = Check(Kind.TOOLS, list(_tool_cases()))
STRUCTURED = Check(Kind.STRUCTURED, list(_structured_cases()))
