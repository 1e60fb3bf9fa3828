"""Refuse to compare runs that were not asked the same thing, and say what differs."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from twinrun.compare.outputs import Output
from twinrun.compare.rows import Answers, canonical, doc_ids, rows
from twinrun.compare.summaries import Summary
from twinrun.errors import BadInput

_ADVICE = "Run both arms with the same task, data, shots, seed and token limit."
_TOKEN_LIMITS = ("max_gen_toks", "max_length")
_SCORING = ("filter_list", "metric_list", "repeats")
_PROMPTING = ("dataset_path", "dataset_name", "test_split", "description", "doc_to_text", "doc_to_target")
# lm-eval writes some of a task's functions as their `repr`, which differs in every process.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_CONTEXT = 30


def require_same_settings(first: Output, second: Output, *, prompts_seen: bool) -> None:
    """With `prompts_seen`, settings that act only through the prompts are left to the check of those."""
    if not (first.summary and second.summary):
        return
    one, other = (_settings(summary, first.task, prompts_seen) for summary in (first.summary, second.summary))
    hashes = [summary.task_hashes.get(first.task) for summary in (first.summary, second.summary)]
    found = list(_differences(one, other))
    if not found and not prompts_seen and all(hashes) and hashes[0] != hashes[1]:
        found = ["the prompts or the data, going by `task_hashes`"]
    if found:
        raise BadInput(f"{first.path} and {second.path} differ in {'; '.join(found)}. {_ADVICE}")


def require_same_questions(first: Answers, second: Answers) -> None:
    for has, lacks in ((first, second), (second, first)):
        if absent := has.fingerprints.keys() - lacks.fingerprints.keys():
            raise BadInput(
                f"{lacks.path} ({len(lacks.fingerprints):,} questions) has no row for {doc_ids(absent)}, "
                f"which {has.path} ({len(has.fingerprints):,}) has. The file is cut, or --limit differed."
            )
        if filters := has.filters - lacks.filters:
            raise BadInput(
                f"{lacks.path} has no row with the filter {min(filters)}, which {has.path} has. "
                "The file is cut, or the task's definition differed."
            )
    unequal = [doc_id for doc_id, asked in first.fingerprints.items() if second.fingerprints[doc_id] != asked]
    if unequal:
        doc_id = min(unequal)
        found = "; ".join(_differences(_asked(first, doc_id), _asked(second, doc_id)))
        raise BadInput(
            f"{first.path} and {second.path} did not ask the same in {len(unequal):,} of "
            f"{len(first.fingerprints):,} questions. doc_id {doc_id} differs in "
            f"{found or 'its prompt, data or generation settings'}. {_ADVICE}"
        )


def protocol(summary: Summary, task: str) -> dict[str, Any]:
    """What a reader needs to ask the same, under the names that a run's suites give it."""
    generation = _generation(summary, task)
    sampler = _keywords(summary.configs.get(task, {}).get("fewshot_config")).get("sampler")
    found = {
        "lm_eval": summary.lm_eval_version,
        "shots": summary.shots.get(task),
        "fixed_shots": True if summary.shots.get(task) and sampler == "first_n" else None,
        "chat": summary.by_chat,
        "max_tokens": generation.get("max_gen_toks"),
        **{key: generation.get(key) for key in ("temperature", "top_p", "top_k")},
    }
    plain = {key: value for key, value in found.items() if isinstance(value, str | int | float)}
    return {
        key: value for key, value in plain.items() if not isinstance(value, float) or math.isfinite(value)
    }


def _generation(summary: Summary, task: str) -> dict[str, Any]:
    own = summary.configs.get(task, {}).get("generation_kwargs")
    return _keywords(own) | _keywords(summary.config.get("gen_kwargs"))


def _asked(answers: Answers, doc_id: int) -> Mapping[str, Any]:
    """Read again, since the prompts are too large to keep. A pipe cannot be."""
    again = rows(answers.path) if answers.path.is_file() else ()
    return next((row.asked for _, row in again if row.doc_id == doc_id), {})


def _settings(summary: Summary, task: str, prompts_seen: bool) -> dict[str, Any]:
    config, model_args = summary.configs.get(task, {}), _keywords(summary.config.get("model_args"))
    settings = {
        "the number of shots (num_fewshot)": summary.shots.get(task),
        "the number of questions (--limit)": summary.questions(task),
        **{f"generation setting {key}": value for key, value in _generation(summary, task).items()},
        **{f"the token limit {key}": str(model_args[key]) for key in _TOKEN_LIMITS if key in model_args},
        **{f"the task's {key}": config.get(key) for key in _SCORING},
    }
    if prompts_seen:
        return settings
    with_shots = {
        "the seed of the shots": summary.config.get("fewshot_seed"),
        "fewshot_as_multiturn": bool(summary.fewshot_as_multiturn),
        "the task's fewshot_config": _keywords(config.get("fewshot_config")).get("sampler"),
    }
    return {
        **settings,
        "asking by chat": bool(summary.by_chat),
        **(with_shots if summary.shots.get(task) else {}),
        **{f"the task's {key}": config.get(key) for key in _PROMPTING},
        "the task's version": summary.versions.get(task),
        "the system instruction": summary.system_instruction_sha,
        "the chat template": summary.chat_template_sha,
    }


def _keywords(given: object) -> dict[str, Any]:
    """Some releases of lm-eval store arguments as they were typed: `a=1,b=2`."""
    if isinstance(given, str):
        return dict(pair.partition("=")[::2] for pair in given.split(",") if pair)
    return given if isinstance(given, dict) else {}


def _differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[str]:
    if not (first and second):
        return
    for name in {**first, **second}:
        one, other = (_spelled(each.get(name)) for each in (first, second))
        if one != other:
            parting = next(at for at, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1])
            start = max(parting - _CONTEXT, 0)
            yield f"{name} ({_excerpt(one, start)} against {_excerpt(other, start)})"


def _spelled(value: object) -> str:
    """As ASCII JSON, so that nothing from the file can steer a terminal."""
    return "unset" if value is None else _ADDRESS.sub("", canonical(value))


def _excerpt(text: str, start: int) -> str:
    end = start + 3 * _CONTEXT
    return f"{'...' if start else ''}{text[start:end]}{'...' if text[end:] else ''}"
