"""Furnishes the one folder that is an arm's own, and then becomes the command in its arguments."""

from __future__ import annotations

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def link_cache(shared: Path, private: Path) -> None:
    """The hub's client writes even when it has the files, so it gets a cache of links."""

    def link(source: str, destination: str) -> None:
        if Path(source).relative_to(shared).parts[1] == "refs":
            shutil.copyfile(source, destination)
        elif not source.endswith(".incomplete"):
            Path(destination).symlink_to(source)

    private.mkdir()
    for repository in shared.glob("*--*"):
        # What this user cannot read, or what goes meanwhile, the server can fetch again.
        with suppress(OSError):
            if not repository.name.startswith("datasets--"):
                shutil.copytree(repository, private / repository.name, copy_function=link)


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    link_cache(Path(given["shared"]), Path(given["private"]))
    Path(given["named"]).parent.mkdir()
    Path(given["named"]).symlink_to(given["checkpoint"])
    os.execvp(sys.argv[2], sys.argv[2:])
