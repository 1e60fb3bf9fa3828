"""lm-eval's `results_*.json`: each task's mean scores, and how it was asked."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from twinrun.compare.lines import MAX_CHARACTERS, lines
from twinrun.errors import BadInput
from twinrun.files.text import MIB
from twinrun.records.documents import validate


class _Counts(BaseModel):
    effective: int = Field(ge=0, lt=2**53)


class Summary(BaseModel):
    """Only the keys that a comparison reads."""

    results: dict[str, dict[str, Any]]
    configs: dict[str, dict[str, Any]] = {}
    group_subtasks: dict[str, list[str]] = {}
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    counts: dict[str, _Counts] = Field({}, alias="n-samples")
    shots: dict[str, Any] = Field({}, alias="n-shot")
    versions: dict[str, Any] = {}
    task_hashes: dict[str, str] = {}
    config: dict[str, Any] = {}
    date: Any = None
    """When the run began, which tells it from another with the same scores."""
    lm_eval_version: Any = None
    model_name: str | None = None
    system_instruction_sha: str | None = None
    chat_template: Any = None
    chat_template_sha: str | None = None
    fewshot_as_multiturn: bool | None = None

    @property
    def by_chat(self) -> bool | None:
        """None if the file does not say. A server's template is stored as empty, and gets no hash."""
        said = self.model_dump(include={"chat_template", "chat_template_sha"}, exclude_unset=True)
        return any(value is not None for value in said.values()) if said else None

    @property
    def tasks(self) -> list[str]:
        return [name for name in self.results if not self.group_subtasks.get(name)]

    def means(self, task: str) -> dict[str, float]:
        """By metric and filter, in the task's own order."""
        return {
            name: value
            for name, value in self.results.get(task, {}).items()
            if "," in name and "_stderr," not in name and _fits_a_float(value)
        }

    def questions(self, task: str) -> int | None:
        return self.counts[task].effective if task in self.counts else None

    def aggregation(self, task: str, metric: str) -> object:
        listed = self.configs.get(task, {}).get("metric_list")
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        return next((entry.get("aggregation") for entry in entries if entry.get("metric") == metric), None)

    def suite(self, task: str) -> str:
        """The widest group that gives this task's questions one score, such as `mmlu`; else the task."""
        widest = member = task
        # Bounded, since nothing stops a file from listing a group inside itself.
        for _ in self.group_subtasks:
            group = next((name for name, tasks in self.group_subtasks.items() if member in tasks), None)
            if group is None:
                break
            member, widest = group, group if self.means(group) else widest
        return widest


def _fits_a_float(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) <= sys.float_info.max)


def read_summary(path: Path) -> Summary:
    text, size = [], 0
    for line in lines(path):
        text.append(line)
        if (size := size + len(line)) > MAX_CHARACTERS:
            raise BadInput(f"{path} is over the limit of {MAX_CHARACTERS // MIB} MiB for a results file.")
    try:
        document = json.loads("".join(text))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise BadInput(
                f"{path} holds several JSON values. If they are samples, name it *.jsonl."
            ) from error
        raise BadInput(f"{path}, line {error.lineno}: the file is cut, or is not JSON.") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} holds JSON unlike any that lm-eval writes.") from error
    if not isinstance(document, dict) or "results" not in document:
        raise BadInput(f"{path} has no `results`, so it is not a results file of lm-eval.")
    return validate(document, Summary, str(path))
