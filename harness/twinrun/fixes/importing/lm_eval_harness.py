"""The files in vLLM's `.buildkite/lm-eval-harness/configs`, whose runner gives lm-eval an offline engine."""

from twinrun.fixes.importing import serving
from twinrun.fixes.importing.sections import COUNT, FLAG, NUMBER, POSITIVE, TEXT, Section, Unusable
from twinrun.fixes.importing.tasks import generation, question_limit, task_name

# The runner's defaults.
_MAX_MODEL_LEN = 4096
_RTOL = 0.08

_STRICT = "exact_match,strict-match"
_GSM8K_METRICS = (_STRICT, "exact_match,flexible-extract")
_REASONS = {
    "batch_size": "A server forms its own batches.",
    "required_gpu_arch": "It chooses among AMD GPUs, which a target's `hardware` cannot describe.",
    "rocm_safetensors_load_strategy": "It applies on AMD GPUs only. There, add --safetensors-load-strategy.",
}


def recognizes(file: Section) -> bool:
    return "model_name" in file and "tasks" in file


def target(file: Section) -> dict[str, object]:
    model = serving.checkpoint(file, "model_name")
    if (backend := file.take("backend", TEXT) or "vllm") != "vllm":
        raise Unusable(f"Its `backend` is {backend}, and twinrun asks lm-eval's tasks of vLLM, as text only.")
    args, env = _arguments(file), serving.environment(file.section("env_vars"))
    file.leave_all(_REASONS)
    suites = _suites(file)
    file.remark("--tp-size", "The runner takes it from its command line. Add -tp if one GPU is too few.")
    return dict(model=model, args=args, env=env, suites=suites)


def _arguments(file: Section) -> list[str]:
    args = ["--max-model-len", str(file.take("max_model_len", POSITIVE) or _MAX_MODEL_LEN)]
    if file.take("enforce_eager", FLAG) is not False:
        args.append("--enforce-eager")
    if file.take("trust_remote_code", FLAG):
        args.append("--trust-remote-code")
    for key in ("kv_cache_dtype", "moe_backend", "tokenizer_mode"):
        if value := file.take(key, TEXT):
            args += [f"--{key.replace('_', '-')}", value]
    # Unlike the runner, a server applies the checkpoint's sampling defaults, such as a repetition penalty.
    return [*args, "--generation-config", "vllm"]


def _suites(file: Section) -> list[dict[str, object]]:
    tasks, shots, limit = file.sections("tasks"), file.take("num_fewshot", COUNT), _limit(file)
    chat = bool(file.take("apply_chat_template", FLAG))
    if shots == 0:
        file.leave("fewshot_as_multiturn", "There are no shots.")
    elif bool(file.take("fewshot_as_multiturn", FLAG)) != chat:
        key = "fewshot_as_multiturn" if "fewshot_as_multiturn" in file else "apply_chat_template"
        file.leave(key, "twinrun gives the shots as turns whenever it asks by chat, and never otherwise.")
    max_tokens, plain = generation(file)
    rtol = file.take("rtol", NUMBER)
    if rtol is not None and not 0 <= rtol <= 1:
        raise file.bad("rtol", "must be between 0 and 1")
    difference = _difference(file, chat=chat, plain=plain, limit=limit)
    suites: dict[str, dict[str, object]] = {}
    for task in tasks:
        if name := task_name(task, suites):
            protocol = dict(shots=shots, limit=question_limit(name, limit), chat=chat, max_tokens=max_tokens)
            scoring = _scoring(task, name, _RTOL if rtol is None else rtol, difference)
            suites[name] = {"name": name, **protocol, **scoring}
    if not suites:
        raise Unusable("It has no task that twinrun can ask.")
    if not any("floor" in suite for suite in suites.values()):
        file.leave("rtol", "It belongs to expected scores, none of which is a floor here.")
    return list(suites.values())


def _limit(file: Section) -> int | None:
    if 0 < (file.take("limit", NUMBER) or 0) < 1:
        file.leave("limit", "twinrun takes a number of questions, not a share of them.")
        return None
    return file.take("limit", POSITIVE)


def _difference(file: Section, *, chat: bool, plain: bool, limit: int | None) -> str | None:
    """Why twinrun's score may not be the runner's."""
    if chat:
        return "by chat, twinrun treats thinking and stop strings differently"
    if not plain:
        return "it was measured with `gen_kwargs` that are left out"
    if limit is None and file.take("limit", NUMBER) is not None:
        return "it was measured on other questions"
    if unknown := file.untouched():
        return f"it may depend on `{unknown[0]}`"
    return None


def _scoring(task: Section, name: str, rtol: float, difference: str | None) -> dict[str, object]:
    metrics = [(metric.require("name", TEXT), metric) for metric in task.sections("metrics")]
    if not metrics:
        return {}
    chosen, primary = next((pair for pair in metrics if pair[0] == _STRICT), metrics[0])
    for other, metric in metrics:
        if metric is not primary:
            metric.drop(f"One metric decides, `{chosen}`, so `{other}` has no floor.")
    scoring: dict[str, object] = {} if (name, chosen) == ("gsm8k", _STRICT) else {"metric": chosen}
    if name != "gsm8k" or chosen not in _GSM8K_METRICS:
        difference = difference or "only GSM8K is known to be scored alike by both"
    value = primary.take("value", NUMBER)
    if difference:
        primary.leave("value", f"It is no floor here: {difference}.")
    elif value is not None:
        if not 0 <= value <= 1:
            raise primary.bad("value", "must be between 0 and 1")
        scoring["floor"] = round(value * (1 - rtol), 6)
    return scoring
