"""In a read-only image: patches a copy of its packages, and then becomes the command in its arguments."""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys
from pathlib import Path

# A larger file is a library or a table of kernels, and a link to the image's own will do.
_COPIED_BYTES = 1024 * 1024
# twinrun's own failure must not look like a crash of the patch. This is the code of a stop from outside.
_STOPPED = 128 + 15


def copy_or_link(source: str, destination: str) -> None:
    if Path(source).stat().st_size > _COPIED_BYTES and not source.endswith(".py"):
        Path(destination).symlink_to(source)
    else:
        # Bytecode stays valid only with its source's time.
        shutil.copy2(source, destination)


def patch(shadow: Path, packages: dict[str, str], files: dict[str, str | None]) -> None:
    for name in {path.partition("/")[0] for path in files}:
        package = Path(packages[name])
        shutil.copytree(package, shadow / name, copy_function=copy_or_link, ignore_dangling_symlinks=True)
        # Extension modules find the libraries of a repaired wheel relative to themselves.
        for libraries in package.parent.glob("*.libs"):
            if not (shadow / libraries.name).exists():
                (shadow / libraries.name).symlink_to(libraries)
    for folder, _, _ in os.walk(shadow):
        Path(folder).chmod(0o755)
    for path, data in files.items():
        file = shadow / path
        for old in (file, *file.parent.glob(f"__pycache__/{file.stem}.*.pyc")):
            old.unlink(missing_ok=True)
        if data is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(data))


def prepare(orders: Path) -> None:
    given = json.loads(orders.read_bytes())
    orders.unlink()
    home, shadow = Path(given["private"], "home"), Path(given["private"], "patched")
    home.mkdir(parents=True)
    os.environ.setdefault("PYTHONUSERBASE", os.path.expanduser("~/.local"))  # noqa: PTH111
    os.environ.update({"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache"), **given["env"]})
    if given["files"]:
        patch(shadow, given["packages"], given["files"])
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(shadow), os.getenv("PYTHONPATH")]))


if __name__ == "__main__":
    try:
        prepare(Path(__file__).with_suffix(".json"))
    except OSError as error:
        print(f"twinrun could not prepare the arm's folder: {str(error)[:500]}", file=sys.stderr)
        sys.exit(_STOPPED)
    os.execvp(sys.argv[1], sys.argv[1:])
