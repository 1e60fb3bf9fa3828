"""The commands as functions. Each imports only what it needs, so that `diagnose` waits for no database."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text, typed_path
from twinrun_service.python.arguments import Lines, Say, split_patch_paths

if TYPE_CHECKING:
    from twinrun.checkpoints.inspection import Inspection
    from twinrun.compare import Comparison
    from twinrun.records.failures import Diagnosis
    from twinrun.records.results import RunResult
    from twinrun_service.settings import Settings

# In nats.
TOLERANCE = 0.005
_MAX_LOG_BYTES = 256 * MIB


def run(*, settings: "Settings | None" = None, progress: Say | None = None, **keys: Any) -> "RunResult":
    """Ask a stock and a changed vLLM the same questions from this process, and store the verdict.

    The keys are those of `POST /api/v1/runs`. A `patch` or `before_patch` can also be a `Path`, or several.
    """
    from twinrun.records.documents import validate
    from twinrun_service.jobs import execute_order
    from twinrun_service.orders import Submission

    keys, paths = split_patch_paths(keys)
    order = validate(keys, Submission, "twinrun.run").order()
    request = order.request.model_copy(update=paths)
    return execute_order(order.model_copy(update={"request": request}), _or_usual(settings), Lines(progress))


def comment(run: "RunResult", *, settings: "Settings | None" = None) -> str:
    """Markdown for a pull request, with examples of the answers that were lost."""
    from twinrun_service import answers
    from twinrun_service.store import Store, open_database

    with open_database(settings := _or_usual(settings)) as engine:
        return answers.comment(Store(engine), run, settings.public_url)


def model_card(result: "RunResult | Comparison") -> str:
    """Markdown for a model card, with each task's scores and recovery, and how they were measured."""
    from twinrun.records.results import RunResult
    from twinrun.reports import model_card as card
    from twinrun.reports.phrases import accepted

    if isinstance(result, RunResult):
        return card.of_run(result)
    return card.of_comparison(
        result.verdict,
        result.deltas,
        result.notes,
        models=[result.models.get("before", ""), result.models.get("after", "")],
        protocols=result.protocols,
        accepted=accepted(result),
        command=result.command,
    )


def compare(
    before: str | Path,
    after: str | Path,
    *,
    tasks: Sequence[str] = (),
    metric: str | None = None,
    all_runs: bool = False,
    margin: float | None = None,
    alpha: float | None = None,
    tolerance: float = TOLERANCE,
    leave_out: Sequence[str] = (),
    max_loss: float | None = None,
    min_recovery: float | None = None,
    settings: "Settings | None" = None,
) -> "Comparison":
    """Give a verdict on two outputs of `lm_eval --log_samples`."""
    from twinrun.compare import compare as compare_outputs
    from twinrun.records.documents import validate
    from twinrun.statistics import Rule

    if not 0 < tolerance < math.inf:
        raise BadInput("The tolerance must be a number above 0.")
    settings = _or_usual(settings)
    chosen = {
        "margin": settings.margin if margin is None else margin,
        "alpha": settings.alpha if alpha is None else alpha,
        "max_loss": max_loss,
        "min_recovery": min_recovery,
    }
    rule = validate(chosen, Rule, "twinrun compare")
    tasks, leave_out = ([names] if isinstance(names, str) else names for names in (tasks, leave_out))
    found = compare_outputs(
        typed_path(before),
        typed_path(after),
        rule,
        tolerance=tolerance,
        tasks=tasks,
        metric=metric,
        all_runs=all_runs,
        leave_out=leave_out,
    )
    options = [
        *(("task", name) for name in tasks),
        *(("leave_out", name) for name in leave_out),
        ("metric", metric),
        ("tolerance", None if tolerance == TOLERANCE else tolerance),
        *rule.model_dump(exclude_defaults=True).items(),
    ]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options if value is not None]
    words = ["twinrun", "compare", str(before), str(after), *flags, *["--all-runs"] * all_runs]
    return found.model_copy(update={"command": shlex.join(words)})


def inspect(
    checkpoint: str | Path,
    *,
    tensor_parallel_size: int = 1,
    enable_expert_parallel: bool = False,
    progress: Say | None = None,
) -> "Inspection":
    """Check the tensors of an NVFP4 checkpoint with no GPU. It is a folder, or a hub name to download."""
    from twinrun.checkpoints.fetching import fetch_checkpoint
    from twinrun.checkpoints.folders import checkpoint_folder, is_folder_name
    from twinrun.checkpoints.inspection import inspect_checkpoint

    if tensor_parallel_size < 1:
        raise BadInput("tensor_parallel_size must be 1 or more.")
    # Fetching a folder would read all of its weights, to hash them.
    if isinstance(checkpoint, Path) or is_folder_name(checkpoint):
        folder = checkpoint_folder(str(checkpoint))
    else:
        folder = fetch_checkpoint(checkpoint, None, Lines(progress).say).folder
    return inspect_checkpoint(
        folder, tensor_parallel=tensor_parallel_size, expert_parallel=enable_expert_parallel
    )


def diagnose(log: str | Path | None = None, *, text: str | None = None) -> "Diagnosis":
    """Find the line of a server's log that explains a failure. Give the log's path, or its `text`."""
    from twinrun import diagnosis

    if log is not None and text is None and "\n" not in str(log):
        text = read_text(typed_path(log), limit=_MAX_LOG_BYTES, errors="replace")
    elif log is not None or text is None:
        raise BadInput("Give either the path of a log, or the log itself as `text`.")
    if text.startswith(("\x1f\ufffd\x08", "PK\x03\x04")):
        raise BadInput(f"{log or 'The log'} is compressed. Unpack it first.")
    if not text.strip():
        raise BadInput(
            f"{log or 'The log'} is empty. vLLM also writes to standard error, so capture it with 2>&1."
        )
    return diagnosis.diagnose(text)


def _or_usual(settings: "Settings | None") -> "Settings":
    from twinrun_service.settings import load_settings

    return settings or load_settings()
