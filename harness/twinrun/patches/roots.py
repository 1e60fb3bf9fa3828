"""Find the package of a diff that was made inside it, or far above it. Only the files can tell."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from twinrun.patches.hunks import FileDiff
from twinrun.patches.patch import Patch, stack_of
from twinrun.patches.paths import PACKAGES, from_the_package

FROM_ITS_NAME = "A path starts with the name of its package, as in vllm/config/model.py."

_READINGS: dict[str, Callable[[str], str]] = {
    "as they are": str,
    **{f"from inside {package}": f"{package}/".__add__ for package in PACKAGES},
    "without the folders above the package": from_the_package,
}


def possible_paths(patch: Patch) -> list[str]:
    """Every file that `rooted` may look for."""
    doubtful = [path for part in patch.patches if _in_doubt(part) for path in part.paths]
    return sorted({*patch.paths, *(read(path) for path in doubtful for read in _READINGS.values())})


def rooted(patch: Patch, files: Mapping[str, bytes | None]) -> Patch:
    """Each diff with its paths read in the first way that finds any of its files."""
    there = {path for path, data in files.items() if data is not None}
    parts, way = [], "as they are"
    for part in patch.patches:
        if _in_doubt(part):
            wanted = [step.old_path for step in part.steps if isinstance(step, FileDiff) and step.old_path]
            # One that only adds files is read as the one before it was.
            way = next((way for way, read in _READINGS.items() if there & set(map(read, wanted))), way)
            part = _moved(part, way)
        there.update(part.paths)
        parts.append(part)
    return patch if tuple(parts) == patch.patches else stack_of(parts, patch.text)


def _in_doubt(patch: Patch) -> bool:
    return all(isinstance(step, FileDiff) for step in patch.steps) and not set(patch.packages) & set(PACKAGES)


def _moved(patch: Patch, way: str) -> Patch:
    read = _READINGS[way]
    steps = tuple(
        replace(
            step,
            old_path=step.old_path and read(step.old_path),
            new_path=step.new_path and read(step.new_path),
        )
        for step in patch.steps
        if isinstance(step, FileDiff)
    )
    said = [*patch.skipped, f"Its paths are read {way}."]
    return patch if steps == patch.steps else replace(patch, steps=steps, skipped=said)
