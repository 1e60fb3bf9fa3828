"""Find what lm-eval wrote for each task, under a folder or in one file."""

import re
from collections import defaultdict
from dataclasses import dataclass
from os.path import realpath
from pathlib import Path

from twinrun.compare.summaries import Summary, read_summary
from twinrun.errors import BadInput

# The task of a samples file whose name no longer says.
UNNAMED = "samples"

_STAMP = r"(?:_(?P<stamp>\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(?:\.\d+)?))"
_SAMPLES = re.compile(rf"samples_(?P<task>.+?){_STAMP}?\.jsonl(?:\.gz)?")
# `--output_path NAME.json` writes NAME_STAMP.json.
_RESULTS = re.compile(rf"(?:results|(?!\.|samples_).+{_STAMP})\.json(?:\.gz)?")


@dataclass(frozen=True)
class Output:
    """One task in one run of lm-eval. It has samples, a summary or both."""

    task: str
    path: Path
    """Of the samples, if there are any."""
    stamp: str
    has_samples: bool
    summary: Summary | None

    @property
    def model(self) -> str:
        named = self.summary and self.summary.model_name
        return named.replace("/", "__") if named else self.path.parent.name


def holds(folder: Path, other: Path) -> bool:
    return Path(realpath(folder)) in Path(realpath(other)).parents


def find_outputs(path: Path, other_arm: Path | None = None) -> dict[str, list[Output]]:
    """By task, oldest first. If `other_arm` lies within `path`, its runs are left out."""
    inner = Path(realpath(other_arm)) if other_arm and holds(path, other_arm) else None
    try:
        found = _in_folder(path, inner) if path.is_dir() else _in_file(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if inner and not found:
        raise BadInput(f"{path} holds no results but those of {other_arm}. Give each build's own folder.")
    if not found:
        raise BadInput(
            f"{path} holds no results of lm-eval. Give the --output_path of `lm_eval --log_samples`, "
            "or a samples_*.jsonl or results_*.json file."
        )
    by_task = defaultdict(list)
    for output in sorted(found, key=lambda output: (output.task, output.stamp, output.path)):
        by_task[output.task].append(output)
    for task, outputs in by_task.items():
        if len(models := sorted({output.model for output in outputs})) > 1:
            raise BadInput(
                f"{path} holds {task} for several models: {', '.join(models)}. Give one's folder or file."
            )
        if inner and len(folders := sorted({str(output.path.parent) for output in outputs})) > 1:
            raise BadInput(f"{path} holds {other_arm}, and {task} in {', '.join(folders)} too. Give one.")
    return dict(by_task)


def _in_folder(folder: Path, inner: Path | None) -> list[Output]:
    # Keyed by run, so that a file and its gzipped copy count once.
    outputs: dict[tuple[Path, str, str], Output] = {}
    summaries: dict[tuple[Path, str], Summary] = {}
    files = [file for file in sorted(folder.rglob("*.json*")) if not _hidden(file.relative_to(folder))]
    files = [file for file in files if not (inner and _belongs_to(Path(realpath(file)), inner))]
    for file in files:
        if match := _RESULTS.fullmatch(file.name):
            stamp = match["stamp"] or ""
            summary = summaries[file.parent, stamp] = read_summary(file)
            outputs |= {
                (file.parent, stamp, t): Output(t, file, stamp, False, summary) for t in summary.tasks
            }
    for file in files:
        if match := _SAMPLES.fullmatch(file.name):
            task, stamp = match["task"], match["stamp"] or ""
            beside = summaries.get((file.parent, stamp))
            outputs[file.parent, stamp, task] = Output(task, file, stamp, True, beside)
    return list(outputs.values())


def _belongs_to(file: Path, arm: Path) -> bool:
    """An arm that is one file takes the other files of its run with it."""
    stamp = re.search(_STAMP, arm.name) if arm.is_file() else None
    return file.is_relative_to(arm) or bool(stamp and file.parent == arm.parent and stamp[0] in file.name)


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _in_file(path: Path) -> list[Output]:
    if not path.exists():
        raise BadInput(f"{path} does not exist. Give a folder or a file that lm-eval wrote.")
    if path.name.lower().removesuffix(".gz").endswith(".json"):
        summary = read_summary(path)
        return [Output(task, path, "", False, summary) for task in summary.tasks]
    match = _SAMPLES.fullmatch(path.name)
    task, stamp = (match["task"], match["stamp"] or "") if match else (UNNAMED, "")
    beside = [
        file for file in path.parent.glob(f"*_{stamp}.json*") if stamp and _RESULTS.fullmatch(file.name)
    ]
    return [Output(task, path, stamp, True, read_summary(min(beside)) if beside else None)]
