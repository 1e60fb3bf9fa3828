"""The disk that holds an arm's checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from twinrun import local
from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.fetching import fetch_checkpoint
from twinrun.checkpoints.folders import (
    Checkpoint,
    checkpoint_folder,
    fingerprint,
    is_folder_name,
    prune_unfinished,
)
from twinrun.checkpoints.inspection import Inspection, inspect_checkpoint
from twinrun.checkpoints.local import local_checkpoint
from twinrun.errors import BadInput, NodeFault, TwinrunError
from twinrun.files.text import typed_path
from twinrun.runtimes.base import Build


class Machine(Protocol):
    @property
    def label(self) -> str: ...

    def lacking(self, message: str) -> TwinrunError:
        """The error for a folder that it does not have."""


class _TheOnlyOne:
    label = "this machine"

    def lacking(self, message: str) -> TwinrunError:
        return BadInput(message)


_THIS_MACHINE = _TheOnlyOne()


@dataclass(frozen=True)
class LocalDisk:
    cache: Path
    say: Callable[[str], None]
    node: Machine = _THIS_MACHINE

    def check(self, model: str) -> None:
        if model.startswith(local.PREFIX) or not is_folder_name(model):
            return
        if not typed_path(model).exists():
            raise self.node.lacking(
                f"The checkpoint folder {model} does not exist on {self.node.label}. "
                "Give a folder or a hub name."
            )
        checkpoint_folder(model)

    def fetch(self, model: str, revision: str | None, build: Build) -> Checkpoint:
        if model.startswith(local.PREFIX):
            model = str(local_checkpoint(model, self.cache, self.say))
        return fetch_checkpoint(model, revision, self.say)

    def companion(self, wanted: Companion, build: Build) -> Checkpoint:
        if wanted.part == "path":
            return Checkpoint(Path(wanted.name), fingerprint(Path(wanted.name)))
        from twinrun.checkpoints import hub

        return hub.fetch(wanted.name, wanted.revision, self.say, wanted.part)

    def inspect(self, folder: Path, build: Build, tensor_parallel: int, expert_parallel: bool) -> Inspection:
        return inspect_checkpoint(folder, tensor_parallel=tensor_parallel, expert_parallel=expert_parallel)


def prune_local_downloads(*, dry_run: bool) -> list[int]:
    """Delete what killed downloads have left in this machine's hub cache, and give each file's size."""
    from huggingface_hub.constants import HF_HUB_CACHE

    try:
        return prune_unfinished(Path(HF_HUB_CACHE), dry_run)
    except OSError as error:
        raise NodeFault(f"Cannot delete {error.filename}: {error.strerror}.") from error
