"""The workloads of vllm-project/perf-eval, whose runner points lm-eval at `vllm serve`."""

import re
import shlex
from typing import TypeVar

from pydantic import TypeAdapter

from twinrun.fixes.importing import serving
from twinrun.fixes.importing.sections import (
    CONCURRENCY,
    COUNT,
    FLAG,
    POSITIVE,
    REQUEST_TIMEOUT,
    START_TIMEOUT,
    TEXT,
    Section,
    Unusable,
)
from twinrun.fixes.importing.tasks import generation, task_name

T = TypeVar("T")

# Compute capability, and GiB of memory rounded down.
_GPUS = {
    "A100": (8.0, 40),
    "H100": (9.0, 80),
    "H200": (9.0, 140),
    "B200": (10.0, 178),
    "GB200": (10.0, 178),
    "B300": (10.3, 268),
    "GB300": (10.3, 268),
}
_ITS_OWN_TASKS = re.compile(r"aime26|gpqa_diamond|ruler_(chat|full)\w*")
# `model_args.max_gen_toks` yields to a task's own limit, which `max_tokens` would override. These have none.
_NO_OWN_LIMIT = re.compile(r"gsm8k(_cot|_cot_zeroshot|_platinum)?|gpqa_[a-z]+_(cot|generative)_\w+")
_QUOTED = r"""(?:--[\w.-]+=)?(?:'[^']*'|"(?:[^"\\]|\\.)*")(?!\S)"""
_WORD = re.compile(rf"({_QUOTED})|(\S+)")

_SPEED = "twinrun measures accuracy, not speed."
_REASONS = {
    "nightly": "Schedules are set in twinrun.toml, not in a target.",
    "timeout_in_minutes": "A run has no overall time limit.",
    "bench_only": _SPEED,
    "vllm_bench": _SPEED,
    "aiperf": _SPEED,
}
_TOOLS = (
    "twinrun does not run BFCL. The check `tools` of the suite `serving` stands in its place, with cases of "
    "its own and no score."
)
_TOKENIZER = "twinrun leaves tokenizing to the server."
_MODEL_ARGS = {
    "timeout": REQUEST_TIMEOUT,
    "max_length": "twinrun never cuts a prompt; the server's --max-model-len is the limit.",
    "max_retries": "twinrun retries a request three times.",
    **dict.fromkeys(("tokenizer", "tokenizer_backend", "tokenized_requests"), _TOKENIZER),
}


def recognizes(file: Section) -> bool:
    return "vllm" in file and any(key in file for key in ("name", "gpu", "num_gpus", "lm_eval", "bfcl"))


def target(file: Section) -> dict[str, object]:
    if "serving" in file:
        raise Unusable("Its `serving` describes a deployment of several servers, and an arm is one server.")
    vllm = file.section("vllm")
    model = serving.checkpoint(vllm, "model")
    args, revision = serving.arguments(vllm, "serve_args", _words)
    vllm.leave("startup_timeout_s", START_TIMEOUT)
    file.leave_all(_REASONS)
    return dict(
        name=file.take("name", TEXT),
        model=model,
        revision=revision,
        image=_image(vllm),
        args=args,
        env=serving.environment(vllm.section("env")),
        hardware=_hardware(file),
        suites=_suites(file),
    )


def _words(text: str) -> list[str]:
    """The runner splits at white space alone, so JSON stands bare and has to keep its quotes."""
    return [bare or shlex.split(quoted)[0] for quoted, bare in _WORD.findall(text)]


def _image(vllm: Section) -> str | None:
    """As in the runner, the image under test wins unless the workload pins its own."""
    image, pinned = vllm.take("image", TEXT), vllm.take("pin_image", FLAG)
    if not image:
        vllm.leave("pin_image", "There is no image to pin.")
    elif not pinned:
        vllm.leave(
            "image", f"It is not pinned, so the fix's image is used. To keep it, set `image: {image}`."
        )
    return image if pinned else None


def _hardware(file: Section) -> dict[str, object]:
    hardware: dict[str, object] = {"gpus": file.take("num_gpus", COUNT)}
    gpu = file.take("gpu", TEXT)
    if gpu and gpu.upper() in _GPUS:
        hardware["compute_capability"], hardware["memory_gib"] = _GPUS[gpu.upper()]
    elif gpu:
        file.leave("gpu", f"twinrun does not know {gpu} as an NVIDIA GPU, so any GPU may be chosen.")
    return hardware


def _suites(file: Section) -> list[dict[str, object]]:
    lm_eval = file.section("lm_eval")
    shared = lm_eval.section("model_args")
    shared.leave_all(_MODEL_ARGS)
    suites: dict[str, dict[str, object]] = {}
    for task in lm_eval.sections("tasks"):
        name = task_name(task, suites)
        if name and _ITS_OWN_TASKS.fullmatch(name):
            task.drop(f"perf-eval defines `{name}` itself. Add its file in lm_eval_tasks/ as a suite.")
        elif name:
            suites[name] = _suite(task, name, shared)
    for key in ("num_concurrent", "max_gen_toks"):
        if key in shared.untouched():
            shared.leave(key, "No imported task uses it.")
    if not suites:
        file.remark("lm_eval.tasks", "There is none to ask, so the target gets `loads` and `logprobs`.")
        suites = {"loads": {"name": "loads"}, "logprobs": {"name": "logprobs"}}
    if "bfcl" in file:
        file.leave("bfcl", _TOOLS)
        suites["serving"] = {"name": "serving", "checks": ["tools"]}
    return list(suites.values())


def _suite(task: Section, name: str, shared: Section) -> dict[str, object]:
    own = task.section("model_args")
    own.leave_all(_MODEL_ARGS)

    def model_arg(key: str, kind: TypeAdapter[T]) -> T | None:
        return (own if key in own else shared).take(key, kind)

    max_tokens, _ = generation(task)
    if max_tokens:
        own.leave("max_gen_toks", "The one in `gen_kwargs` overrides it.")
    elif _NO_OWN_LIMIT.fullmatch(name):
        max_tokens = model_arg("max_gen_toks", POSITIVE)
    else:
        (own if "max_gen_toks" in own else shared).leave(
            "max_gen_toks",
            f"It counts only if `{name}` generates text and has no limit of its own. Then set `max_tokens`.",
        )
    return dict(
        name=name,
        # The runner passes 0 rather than leave the number to the task.
        shots=task.take("num_fewshot", COUNT) or 0,
        chat=task.take("chat", FLAG),
        max_tokens=max_tokens,
        concurrency=model_arg("num_concurrent", CONCURRENCY),
    )
