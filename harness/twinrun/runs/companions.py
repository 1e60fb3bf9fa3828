"""Get what an arm's arguments name beside its checkpoint. An arm has no token, and sees few of our files."""

import os
from collections.abc import Sequence
from pathlib import Path

from twinrun.checkpoints.companions import Companion, named_by_args, named_by_config
from twinrun.checkpoints.folders import Checkpoint
from twinrun.errors import BadInput, NodeUnfit, Unreachable
from twinrun.files.text import typed_path
from twinrun.runs.plan import ArmPlan
from twinrun.runtimes.base import Build, Runtime

# vLLM finds these by their bare names.
_OWN_TEMPLATES = "vllm/transformers_utils/chat_templates"


class Companions:
    def __init__(self, runtime: Runtime, fix: Path | None, roots: Sequence[Path] | None) -> None:
        """`fix` is the folder of the fix, if there is one. `roots` are those of `Workplace`."""
        self._runtime, self._fix, self._roots = runtime, fix, roots
        self._fetched: dict[Companion, Checkpoint] = {}

    def of(
        self, arm: ArmPlan, checkpoint: Checkpoint, trusted: Build, notes: list[str]
    ) -> dict[Companion, Checkpoint]:
        found = {}
        for wanted in (*named_by_args(arm.args), *named_by_config(checkpoint.config, arm.args)):
            source = self._source(wanted, arm.image) if wanted.part == "path" else wanted
            if source is None:
                continue
            try:
                if source not in self._fetched:
                    self._fetched[source] = self._runtime.disk.companion(source, trusted)
            except (BadInput, NodeUnfit, Unreachable) as error:
                if wanted.part == "path" and isinstance(error, BadInput):
                    raise
                # It may be a folder in the image, or the arm may have been given a hub of its own.
                notes.append(f"{wanted.name} was not fetched in advance, and is left to the server. {error}")
                continue
            found[wanted] = self._fetched[source]
            if wanted.part == "path":
                notes.append(f"{wanted.name} was brought from this machine ({found[wanted].revision[:19]}).")
        return found

    def _source(self, wanted: Companion, image: str) -> Companion | None:
        """None for one that the image has, and this machine has not."""
        name = wanted.name
        for path, roots in self._places(name):
            real = Path(os.path.realpath(path))
            allowed = roots is None or any(real.is_relative_to(os.path.realpath(root)) for root in roots)
            if allowed and (os.path.isfile(real) or os.path.isdir(real)):  # noqa: PTH112, PTH113
                return wanted._replace(name=os.path.abspath(path))  # noqa: PTH100
        paths = [name if name.startswith("/") else f"./{name}"]
        paths += [] if "/" in name else [f"{_OWN_TEMPLATES}/{name}"]
        if any(data is not None for data in self._runtime.stock(image, paths, ()).files.values()):
            return None
        where = "on this machine" if self._roots is None else "under the service's `allowed_roots`"
        raise BadInput(f"The server's arguments name {name}, which is neither {where} nor in {image}.")

    def _places(self, name: str) -> list[tuple[Path, Sequence[Path] | None]]:
        in_the_fix = [(self._fix / name, [self._fix])] if self._fix else []
        return [*in_the_fix, (typed_path(name), self._roots)]
