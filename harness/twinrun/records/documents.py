"""Read a YAML file into a value, with errors that name the file and the field."""

import difflib
import re
import textwrap
from collections.abc import Hashable, Iterable, Iterator
from datetime import date, time
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun.records.targets import NAME_PATTERN, VARIABLE_PATTERN
from twinrun.server_args import without_comments

MAX_BYTES = MIB
MAX_DEPTH = 32
# Counted with aliases expanded, since a few lines of them can stand for billions of values.
MAX_VALUES = 100_000
_OF_AN_ARM = re.compile(r"-*(before|after)[_.-](?!patch)(.+)")
_PROBLEMS_SHOWN = 20
_IN_WORDS = {
    NAME_PATTERN: "must start with a letter, a digit or `_`, and go on with those or `.`, `+` and `-`",
    VARIABLE_PATTERN: "a variable's name has only ASCII letters, digits and `_`, and starts with no digit",
}

_ARGUMENTS = ("args", "serve_args", "server_args")

Model = TypeVar("Model", bound=BaseModel)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the model to convert: YAML would turn release `0.20` into 0.2."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        # PyYAML trusts a value to fit its explicit tag, as `!!bool maybe` does not.
        except (LookupError, AttributeError, TypeError, OverflowError) as error:
            problem = f"the value is not a `!!{node.tag.rpartition(':')[2]}`"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"`{key.value}` is given twice", key.start_mark)
                seen.add(key.value)
                if key.value in _ARGUMENTS and isinstance(value, yaml.ScalarNode):
                    _keep_line_ends(value)
        return super().construct_mapping(node, deep)


def _keep_line_ends(node: yaml.ScalarNode) -> None:
    """A comment among a server's arguments ends with its line, and YAML folds the lines into one."""
    start, end = node.start_mark, node.end_mark
    if node.style == "|" or start.line == end.line or without_comments(node.value) == node.value:
        return
    if node.style != ">":
        problem = "arguments that have comments and several lines belong in a block, under `|`"
        raise yaml.MarkedYAMLError(None, None, problem, start)
    node.value = textwrap.dedent(str(start.buffer)[start.index : end.index].partition("\n")[2])


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:~|null|)$"), ["~", "n", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def read_document(path: Path, model: type[Model]) -> Model:
    return parse_document(read_text(path, limit=MAX_BYTES), model, str(path))


def parse_document(text: str, model: type[Model], origin: str) -> Model:
    if len(text) > MAX_BYTES:
        raise BadInput(f"{origin} is over the limit of {MAX_BYTES // MIB} MiB.")
    try:
        _check_size(text)
        data = yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{origin}{line}: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInput(f"{origin} is not YAML text: {str(error).splitlines()[0]}.") from error
    if not isinstance(data, dict):
        raise BadInput(
            f"{origin} must hold keys and values, such as `{next(iter(model.model_fields))}: ...`."
        )
    return validate(data, model, origin)


def validate(data: object, model: type[Model], origin: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise explain(error, model, origin) from error


def explain(error: ValidationError, model: type[BaseModel], origin: str) -> BadInput:
    return explain_problems(error.errors(), model, origin)


def explain_problems(problems: Iterable[ErrorDetails], model: type[BaseModel], origin: str) -> BadInput:
    known, found = set(_keys(model)), list(problems)
    lines = [_describe(problem, known) for problem in found[:_PROBLEMS_SHOWN]]
    if more := len(found) - len(lines):
        lines.append(f"and {more:,} more")
    return BadInput("\n".join(f"{origin}: {line}" for line in lines))


def _check_size(text: str) -> None:
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH or total > MAX_VALUES:
            raise yaml.MarkedYAMLError(
                problem=f"over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            )


def _keys(model: type[BaseModel]) -> Iterator[str]:
    yield from model.model_fields
    for definition in model.model_json_schema().get("$defs", {}).values():
        yield from definition.get("properties", {})


def _describe(problem: ErrorDetails, known: set[str]) -> str:
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        key = str(problem["loc"][-1])
        close = difflib.get_close_matches(key.lower(), sorted(known - {key}), n=1)
        message = f"unknown key; did you mean `{close[0]}`?" if close else "unknown key"
        # The command line's `--after-model` is a key within a key here, and `model` would change both arms.
        if (arm := _OF_AN_ARM.fullmatch(key.lower())) and arm[1] in known:
            [inner] = difflib.get_close_matches(arm[2], sorted(known), n=1) or ["KEY"]
            message = (
                f"unknown key; what only one arm gets goes inside its own key: `{arm[1]}: {{{inner}: ...}}`"
            )
    elif problem["type"] == "string_type" and isinstance(problem["input"], int | float | date | time):
        message += "; put it in quotes"
    elif problem["type"] == "string_pattern_mismatch":
        message = _IN_WORDS.get(problem["ctx"]["pattern"], message)
    elif problem["type"] == "missing":
        message = "is required"
    return f"{field.removeprefix('.')}: {message}" if field else message
