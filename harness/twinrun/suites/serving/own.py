"""A team's own cases: a file of OpenAI requests, one a line."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import jsonschema

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun.suites.serving import rules
from twinrun.suites.serving.cases import Case, Check, Server, Try

_MOST_BYTES, _MOST_CASES = 64 * MIB, 5000
# twinrun sets the first two, and the others say nothing to the server.
_NOT_SENT = ("model", "stream_options", "expected", "custom_id")


def read(path: Path) -> tuple[str, Check]:
    """The file's text, and its cases."""
    text = read_text(path, limit=_MOST_BYTES)
    # Files that were joined keep each part's byte-order mark.
    lines = [(at, line.strip("\ufeff")) for at, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not 0 < len(lines) <= _MOST_CASES:
        raise BadInput(f"{path} has {len(lines):,} cases, and must have from 1 to {_MOST_CASES:,}.")
    cases = []
    for number, line in lines:
        try:
            body, expected = _request(json.loads(line, parse_constant=_not_json))
        except json.JSONDecodeError as error:
            raise BadInput(
                f"Line {number} of {path} is not JSON: {error.msg}. Give one request a line."
            ) from error
        except (RecursionError, ValueError) as error:
            raise BadInput(f"Line {number} of {path} is no request: {error}.") from error
        cases.append(Case(partial(_answers, body, expected), "sound", name=f"line-{number}"))
    return "\n".join(line.strip() for _, line in lines), Check(None, cases)


def _not_json(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


def _request(line: Any) -> tuple[dict[str, Any], list[str]]:
    """A line of OpenAI's batch format has the request under `body`."""
    body = line.get("body", line) if isinstance(line, dict) else None
    if not isinstance(body, dict) or ("messages" in body) == ("prompt" in body):
        raise ValueError("it needs either `messages` or `prompt`")
    expected = line.get("expected", body.get("expected"))
    parts = [] if expected is None else expected if isinstance(expected, list) else [expected]
    if not all(isinstance(part, str | int | float) and str(part).strip() for part in parts):
        raise ValueError("`expected` must be a text or a list of texts")
    sent = {key: value for key, value in body.items() if key not in _NOT_SENT and value is not None}
    try:
        json.dumps(sent, ensure_ascii=False).encode()
        for schema in rules.schemas_of(sent):
            jsonschema.validators.validator_for(schema).check_schema(schema)
        re.compile(sent.get("structured_outputs", {}).get("regex") or "")
        rules.demanded_tool(sent)
    except jsonschema.SchemaError as error:
        raise ValueError(f"it has a schema that is not valid ({error.message[:200]})") from error
    except (AttributeError, LookupError, TypeError, re.error) as error:
        raise ValueError(f"its tools or its format are malformed ({error})") from error
    return sent, [part if isinstance(part, str) else json.dumps(part) for part in parts]


def _answers(body: dict[str, Any], expected: list[str], server: Server) -> Try:
    tried = server.ask(body)
    calls = [call.get("function") or {} for call in tried.said.reply.tool_calls]
    answer = " ".join([tried.said.text, *(f"{call.get('name')} {call.get('arguments')}" for call in calls)])
    return tried.judged(expected=all(_occurs(part, answer) for part in expected)) if expected else tried


def _occurs(part: str, answer: str) -> bool:
    """In any case, and not as a piece of a longer word or number."""
    pattern = rf"(?<![a-z0-9]){re.escape(part.strip())}(?![a-z0-9])"
    return re.search(pattern, answer, re.IGNORECASE) is not None
