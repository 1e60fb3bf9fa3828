"""The files in vLLM's `tests/evals/gsm8k/configs`, whose runner has a GSM8K script of its own."""

import re
from pathlib import PurePath

from twinrun.fixes.importing import serving
from twinrun.fixes.importing.sections import (
    CONCURRENCY,
    COUNT,
    FLAG,
    NUMBER,
    POSITIVE,
    REQUEST_TIMEOUT,
    START_TIMEOUT,
    TEXT,
    Section,
    Unusable,
)
from twinrun.fixes.importing.tasks import question_limit

# vLLM's other evaluations have files of the same form, each kind in a folder of its own.
_EVALUATION = re.compile(r"(?:^|/)evals/([^/]+)/configs/")
_NAMING_A_BENCHMARK = ("task", "task_name", "dataset", "dataset_name", "benchmark", "eval", "eval_name")
_ASSUMED = "The file names none, and was taken for a GSM8K test. If it is not, GSM8K stands in its place."
_REASONS = {
    "accuracy_threshold": "It was taken for a score of vLLM's own GSM8K script, which has other prompts and "
    "scoring than lm-eval's, so it is no floor here.",
    "tolerance": "It belongs to `accuracy_threshold`, which is no floor here.",
    "gen_prefix": "lm-eval's prompt has no such prefix. If it turns thinking off, set `chat: true` and "
    "`thinking: false`.",
    "seed": "twinrun asks with lm-eval's seed.",
    "min_acceptance_length": "Add the suite `serving`, which holds the accepted draft tokens to stock's.",
    "startup_max_wait_seconds": START_TIMEOUT,
    "request_timeout_seconds": REQUEST_TIMEOUT,
    "rocm_request_timeout_seconds": REQUEST_TIMEOUT,
}


def recognizes(file: Section) -> bool:
    return "accuracy_threshold" in file or "num_questions" in file or "server_args" in file


def target(file: Section) -> dict[str, object]:
    model = serving.checkpoint(file, "model_name")
    named = _names_gsm8k(file)
    args, revision = serving.arguments(file, "server_args")
    # The runner always adds it, so files whose checkpoints need it do not say so.
    if "--trust-remote-code" not in args:
        args.append("--trust-remote-code")
    env = serving.environment(file.section("env"))
    if wait := file.take("startup_max_wait_seconds", NUMBER):
        env["VLLM_ENGINE_READY_TIMEOUT_S"] = str(int(wait))
    if file.take("temperature", NUMBER):
        file.leave("temperature", "twinrun asks GSM8K at temperature 0.")
    file.leave_all(_REASONS)
    suite, unknown = _suite(file), file.untouched()
    if not named and unknown and "accuracy_threshold" not in file:
        raise _another(f"It has `{unknown[0]}` and no `accuracy_threshold`")
    if not named and (unknown or "accuracy_threshold" not in file):
        file.remark("the benchmark", _ASSUMED)
    return dict(model=model, revision=revision, args=args, env=env, suites=[suite])


def _names_gsm8k(file: Section) -> bool:
    """Raises if the file, or the folder that it is in, names another benchmark."""
    names = {f"Its `{key}` is": file.take(key, TEXT) for key in _NAMING_A_BENCHMARK if file.holds_text(key)}
    if folder := _EVALUATION.search(PurePath(file.file).as_posix()):
        names = names or {"It is among the tests of": folder[1]}
    for where, name in names.items():
        if PurePath(name or "").name.lower() != "gsm8k":
            raise _another(f"{where} {name}")
    return bool(names)


def _another(sign: str) -> Unusable:
    return Unusable(f"{sign}, so it is not a GSM8K test. Write a target with the lm-eval task that it means.")


def _suite(file: Section) -> dict[str, object]:
    shots = file.take("num_fewshot", COUNT)
    return dict(
        name="gsm8k",
        limit=question_limit("gsm8k", file.take("num_questions", POSITIVE)),
        shots=shots,
        # The script shows every question the same first examples, and scores an answer's last number.
        fixed_shots=shots != 0,
        metric="exact_match,flexible-extract",
        chat=file.take("use_chat_completions", FLAG),
        max_tokens=file.take("max_tokens", POSITIVE),
        concurrency=file.take("max_concurrency", CONCURRENCY),
    )
