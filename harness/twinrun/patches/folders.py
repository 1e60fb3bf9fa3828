"""Apply a patch to the packages in a folder, which stays as it is."""

from collections.abc import Sequence
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.patches.application import Application, apply_patch
from twinrun.patches.changes import FileChange
from twinrun.patches.patch import Patch
from twinrun.patches.roots import FROM_ITS_NAME, possible_paths, rooted


def apply_to_folder(patch: Patch, source: Path) -> Application:
    """`source` holds the packages, as site-packages or a repository's root does."""
    try:
        if not source.is_dir():
            raise BadInput(f"{source} is not a folder. Give the one that holds the patched package.")
        files = {path: _read(source / path) for path in possible_paths(patch)}
        patch = rooted(patch, files)
        for package in patch.packages:
            if not (source / package).is_dir():
                is_package = source.resolve().name == package
                advice = (
                    "Give its parent folder."
                    if is_package
                    else f"Give the folder that holds it. {FROM_ITS_NAME}"
                )
                raise BadInput(f"{source} has no package {package}, which the patch changes. {advice}")
        return apply_patch(patch, files)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from error


def write_changes(changes: Sequence[FileChange], output: Path, source: Path) -> None:
    """Write the patched files under `output`, and remove from it those that the patch deletes."""
    packages = {(source / change.path.partition("/")[0]).resolve() for change in changes}
    for change in changes:
        if not packages.isdisjoint(((output / change.path).parent.resolve() / "file").parents):
            raise BadInput(f"Writing to {output} would change the packages in {source}. Give another folder.")
    try:
        for change in changes:
            path = output / change.path
            # It may be a link to the source's file.
            path.unlink(missing_ok=True)
            if change.after is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(change.after)
    except OSError as error:
        raise BadInput(f"Cannot write {error.filename or output}: {error.strerror}.") from error


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
