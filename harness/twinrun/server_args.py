"""The arguments of `vllm serve`, as users paste them."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from twinrun.errors import BadInput
from twinrun.redaction import HIDDEN as HIDDEN
from twinrun.redaction import without_secrets as without_secrets

_OURS = ("--host", "--port", "--uds", "--api-key", "--ssl-keyfile", "--ssl-certfile")
_GIVEN_APART = {"--model": "--model", "--revision": "--revision", "--hf-token": "the variable HF_TOKEN"}
_TENSOR_PARALLEL = ("--tensor-parallel-size", "-tp")
_PARALLEL = (
    _TENSOR_PARALLEL,
    ("--pipeline-parallel-size", "-pp"),
    ("--data-parallel-size", "-dp"),
    ("--prefill-context-parallel-size", "-pcp"),
)
# vLLM takes any unambiguous start of an option's name, and `--tensor-parallel` is common.
_READ = (*_OURS, "--hf-token", "--served-model-name", "--enforce-eager", *(names[0] for names in _PARALLEL))
# Each names something that the server reads for itself, and that may change under the same name.
_OTHER_FILES = (
    "--auxiliary-text-encoder",
    "--chat-template",
    "--code-revision",
    "--config",
    "--forced-aligner",
    "--generation-config",
    "--hf-config-path",
    "--lora-modules",
    "--lora-path",
    "--spec-model",
    "--speculative-model",
    "--tokenizer",
    "--tokenizer-revision",
)
# Each chooses among kernels that are meant to compute the same.
_KERNEL_FLAGS = re.compile(
    r"--(attention|linear|moe|mamba|gdn-prefill)-backend"
    r"|(--attention-config|-ac)\.(backend|flash-attn-version)"
    r"|--kernel-config\.(linear|moe)-backend"
)
_KERNEL_VARIABLES = {
    *("VLLM_ATTENTION_BACKEND", "VLLM_FLASH_ATTN_VERSION", "VLLM_NVFP4_GEMM_BACKEND"),
    *("VLLM_FLASHINFER_MOE_BACKEND", "VLLM_USE_FLASHINFER_MOE_FP4", "VLLM_DISABLED_KERNELS"),
}
_FLAG = re.compile(r"--?[A-Za-z]")
# A path, a settings file, or the draft model in a setting that is given as JSON or with dots.
_OTHER_FILE = re.compile(r"""(^|["'=])(/|\.\.?/|~/)|\.(ya?ml|json|jinja|py)\b|[."']model($|["'])""")
# A comment, also in the backticks that let it stand within a command; or a word, in which `#` is text.
_COMMENT_OR_WORD = re.compile(r"""#.*|`#[^`]*`|(\\(?=\s)|(?:\\.|'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\S)+)""")
STAGE_FILES = ("--stage-configs-path", "--deploy-config")
# vllm-omni's default stages put the thinker on one GPU and the talker on a second.
_TWO_GPU_STAGES = re.compile(r"qwen3[-_]?omni", re.IGNORECASE)


def on_one_line(text: str) -> str:
    """Arguments are pasted from shell scripts, with continuation lines and comments."""
    return re.sub(r"\\\n|(?<!\S)\\(?!\S)", " ", without_comments(text))


def without_comments(text: str) -> str:
    return _COMMENT_OR_WORD.sub(r"\1", text)


def without_ours(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments less those that twinrun sets itself, and the names of the ones removed."""
    kept: list[str] = []
    removed = []
    for flag, words in options(args):
        if flag is None:
            raise BadInput(
                f"Server arguments start with an option, not with `{words[0]}`. "
                "Leave out `vllm serve` and the checkpoint, which twinrun adds."
            )
        if flag in _GIVEN_APART:
            raise BadInput(
                f"{flag} cannot be among the server's arguments, because twinrun fetches the checkpoint. "
                f"Give it to twinrun as {_GIVEN_APART[flag]}."
            )
        if flag in _OURS:
            removed.append(flag)
        else:
            kept += words
    return kept, removed


def without_kernels(args: Sequence[str], env: Mapping[str, str]) -> tuple[list[list[str]], dict[str, str]]:
    """The options and the variables, less those that only choose a kernel."""
    others = [words for flag, words in options(args) if not _KERNEL_FLAGS.fullmatch(flag or "")]
    return others, {name: value for name, value in env.items() if name not in _KERNEL_VARIABLES}


def served_name(args: Sequence[str]) -> str | None:
    return value_of(args, ("--served-model-name",))


def is_eager(args: Sequence[str]) -> bool:
    return _is_on(args, "enforce-eager")


def fixes_kv_cache(args: Sequence[str]) -> bool:
    return any(flag == "--kv-cache-memory-bytes" for flag, _ in options(args))


def is_omni(args: Sequence[str]) -> bool:
    return _is_on(args, "omni")


def trusts_remote_code(args: Sequence[str]) -> bool:
    return _is_on(args, "trust-remote-code")


def expert_parallel(args: Sequence[str]) -> bool:
    return _is_on(args, "enable-expert-parallel", "-ep")


def tensor_parallel(args: Sequence[str]) -> int:
    return _size(args, _TENSOR_PARALLEL)


def gpus_needed(args: Sequence[str]) -> int:
    return math.prod(_size(args, names) for names in _PARALLEL)


def gpus_of_stages(args: Sequence[str], model: str) -> int | None:
    """Under `--omni`, as far as the arguments and the checkpoint's name or type show. None if they do not."""
    if not is_omni(args):
        return None
    stages = json_object(value_of(args, ("--stage-overrides",))).values()
    devices = [str(stage["devices"]) for stage in stages if isinstance(stage, dict) and "devices" in stage]
    if numbers := re.findall(r"\d{1,4}", " ".join(devices)):
        return max(map(int, numbers)) + 1
    by_default = value_of(args, STAGE_FILES) is None
    return 2 if by_default and _TWO_GPU_STAGES.search(model.rstrip("/").rpartition("/")[2]) else None


def json_object(text: str | None) -> dict[str, Any]:
    """Empty if it is none, which the server will say."""
    try:
        found = json.loads(text or "")
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def name_other_files(args: Sequence[str], env: Mapping[str, str]) -> bool:
    """Whether the server would read more than its image and its checkpoint."""
    for flag, words in options(args):
        values = [value for value in (words[0].partition("=")[2], *words[1:]) if value]
        if flag in _OTHER_FILES and values not in (["auto"], ["vllm"]):
            return True
        if any(_OTHER_FILE.search(word) for word in (words[0].partition("=")[0], *values)):
            return True
    return any(map(_OTHER_FILE.search, env.values()))


def options(args: Sequence[str]) -> Iterator[tuple[str | None, list[str]]]:
    """Each option's name as vLLM reads it, with all of its words."""
    starts = [index for index, word in enumerate(args) if index == 0 or _FLAG.match(word)]
    for start, end in zip(starts, [*starts[1:], len(args)], strict=False):
        name = args[start].partition("=")[0].replace("_", "-")
        if name.startswith("--") and len(whole := [known for known in _READ if known.startswith(name)]) == 1:
            name = whole[0]
        yield name if _FLAG.match(name) else None, list(args[start:end])


def value_of(args: Sequence[str], names: Sequence[str]) -> str | None:
    given = [words for flag, words in options(args) if flag in names]
    if not given:
        return None
    value = given[-1][0].partition("=")[2] or next(iter(given[-1][1:]), "")
    if not value:
        raise BadInput(f"The server argument {names[0]} needs a value.")
    return value


def _is_on(args: Sequence[str], name: str, *short: str) -> bool:
    flags = [flag for flag, _ in options(args) if flag in (f"--{name}", f"--no-{name}", *short)]
    return bool(flags) and flags[-1] != f"--no-{name}"


def _size(args: Sequence[str], names: Sequence[str]) -> int:
    value = value_of(args, names) or "1"
    if not (value.isdecimal() and len(value) < 10 and int(value) > 0):
        raise BadInput(f"The server argument {names[0]} must be a whole number above 0, not `{value}`.")
    return int(value)
