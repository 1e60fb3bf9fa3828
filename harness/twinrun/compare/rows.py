"""lm-eval's `samples_*.jsonl`: a row for each question and filter."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from twinrun.compare import impossible
from twinrun.compare.lines import lines
from twinrun.errors import BadInput
from twinrun.records.documents import validate
from twinrun.records.samples import Sample
from twinrun.suites import collapse
from twinrun.suites.client import Reply

LOG_PREFIX = "log "
_NAMED = 5


class Row(BaseModel):
    """Its scores are its other keys."""

    model_config = ConfigDict(extra="allow")

    doc_id: int
    filter: str = "none"
    metrics: list[str] | None = None
    doc: Any = None
    target: Any = None
    arguments: dict[str, dict[str, Any]] = {}
    resps: Any = None
    filtered_resps: Any = None
    doc_hash: Any = None
    prompt_hash: Any = None
    target_hash: Any = None

    @property
    def values(self) -> dict[str, Any]:
        extra = self.model_extra or {}
        return {name: extra.get(name) for name in (extra if self.metrics is None else self.metrics)}

    @property
    def asked(self) -> dict[str, Any]:
        """All that has to be the same on both arms. `prompt_hash` covers only the first request's text."""
        given = [value for request in self.arguments.values() for value in request.values()]
        settings = {key: value for each in given if isinstance(each, dict) for key, value in each.items()}
        return {
            "data": self.doc or self.doc_hash,
            "target": self.target_hash if self.target is None else self.target,
            "prompt": [each for each in given if not isinstance(each, dict)] or self.prompt_hash,
            **{f"generation setting {key}": value for key, value in settings.items()},
        }

    @property
    def answer(self) -> str | None:
        """None unless text was generated."""
        generated = any(isinstance(request.get("arg_1"), dict) for request in self.arguments.values())
        first = self.resps
        while isinstance(first, list) and first:
            first = first[0]
        return first.encode(errors="replace").decode() if generated and isinstance(first, str) else None

    @property
    def likelihoods(self) -> list[Any]:
        """Of each continuation that was scored. lm-eval writes it with whether it was the greedy one."""
        replies = self.resps if isinstance(self.resps, list) and self.answer is None else []
        pairs = [reply[0] for reply in replies if isinstance(reply, list) and reply]
        return [p[0] for p in pairs if isinstance(p, list) and len(p) == 2 and str(p[1]) in ("True", "False")]


@dataclass
class Answers:
    """One task's samples from one run of lm-eval."""

    path: Path
    fingerprints: dict[int, bytes] = field(default_factory=dict)
    """Of what each question asked."""
    filters: set[str] = field(default_factory=set)
    scores: dict[str, dict[int, float]] = field(default_factory=dict)
    """By metric and filter. NaN where a row gives no score."""
    unpairable: set[str] = field(default_factory=set)
    """Metrics that are not one number a question, such as BLEU."""
    generated: dict[int, Sample] = field(default_factory=dict)
    check: impossible.RowCheck = field(default_factory=impossible.RowCheck)


def rows(path: Path) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines(path), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            document = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{where}: the row is cut, or is not JSON. Copy the file again.") from error
        if not isinstance(document, dict) or "doc_id" not in document:
            raise BadInput(f"{where}: no `doc_id`, so this is not a row that `lm_eval --log_samples` wrote.")
        yield number, validate(document, Row, where)


def read_answers(path: Path) -> Answers:
    answers = Answers(path)
    seen: dict[str, dict[int, int]] = {}
    for number, row in rows(path):
        if (first := seen.setdefault(row.filter, {}).setdefault(row.doc_id, number)) != number:
            raise BadInput(
                f"{path}, line {number}: doc_id {row.doc_id} with filter {row.filter} duplicates line "
                f"{first}. Keep each run of lm-eval in a file of its own."
            )
        fingerprint = hashlib.sha256(canonical(row.asked).encode()).digest()
        if answers.fingerprints.setdefault(row.doc_id, fingerprint) != fingerprint:
            raise BadInput(
                f"{path}, line {number}: doc_id {row.doc_id} has another prompt, target or generation "
                "setting here than under its other filter. Give the file as lm-eval wrote it."
            )
        answers.filters.add(row.filter)
        answers.check.add(row.doc_id, row.filter, row.values, row.likelihoods)
        _keep_scores(answers, row)
        _keep_answer(answers, row)
    if not seen:
        raise BadInput(f"{path} has no rows.")
    for name, present in seen.items():
        if absent := answers.fingerprints.keys() - present.keys():
            raise BadInput(f"{path} is cut: filter {name} has no row for {doc_ids(absent)}. Copy it again.")
    for name in answers.unpairable:
        answers.scores.pop(name, None)
    return answers


def canonical(value: object) -> str:
    """One spelling for equal values: `temperature=0` is `temperature=0.0`."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_whole_if_it_is), sort_keys=True)


def _whole_if_it_is(number: str) -> float:
    return int(number[:-2]) if number.endswith(".0") else float(number)


def doc_ids(ids: Iterable[int]) -> str:
    ordered = sorted(ids)
    more = f" and {len(ordered) - _NAMED:,} more" if ordered[_NAMED:] else ""
    return f"doc_id {', '.join(map(str, ordered[:_NAMED]))}{more}"


def _keep_scores(answers: Answers, row: Row) -> None:
    for metric, value in row.values.items():
        name = f"{metric},{row.filter}"
        try:
            if metric in impossible.PERPLEXITIES:
                likelihood, length = value if isinstance(value, list) else (value, 1)
                score = -impossible.number(likelihood) / max(impossible.number(length), 1)
                name = LOG_PREFIX + name
            else:
                score = impossible.number(value)
        except (TypeError, ValueError, OverflowError):
            answers.unpairable.add(name)
        else:
            answers.scores.setdefault(name, {})[row.doc_id] = score


def _keep_answer(answers: Answers, row: Row) -> None:
    if (answer := row.answer) is None:
        return
    # A question that any filter scores as right is judged as right, whichever row comes first.
    right = any(value == 1 for value in row.values.values())
    if right or row.doc_id not in answers.generated:
        found = collapse.symptoms(Reply(answer, None), right=right, parsed=True, target=str(row.target))
        answers.generated[row.doc_id] = Sample(
            suite="", question=str(row.doc_id), answer=answer, detail={"symptoms": [*found]}
        )
