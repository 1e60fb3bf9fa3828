"""Shares what Triton has built for stock. Each key is a hash of the source, the compiler and its options.

In an arm this is the package `twinrun_warmth`. It goes by Triton's own cache, wherever vLLM moves that.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import twinrun_arm

KEEPS = Path(__file__).with_name("keeps").exists()
# The keys of earlier releases have not been checked.
_FIRST_RELEASE = (3, 6)
_GROUP = "__grp__"


def fetch(kept: Path, own: Path) -> None:
    """A group names its files by their whole paths, and is written after them."""
    groups = {file.name: json.loads(file.read_bytes()) for file in kept.glob(f"{_GROUP}*")}
    for file in kept.iterdir():
        if not file.name.startswith((".", _GROUP)):
            add(own / file.name, file)
    for name, group in groups.items():
        paths = {child: str(own / Path(path).name) for child, path in group["child_paths"].items()}
        add(own / name, json.dumps({"child_paths": paths}))


def add(file: Path, content: Path | str) -> None:
    """Whole or not at all, and never over another process's."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{os.urandom(6).hex()}")
        if isinstance(content, Path):
            shutil.copyfile(content, draft)
        else:
            draft.write_text(content)
        draft.rename(file)


def share(cache: ModuleType) -> None:
    release = tuple(map(int, re.findall(r"\d+", sys.modules["triton"].__version__)[:2]))
    if release < _FIRST_RELEASE or "TWINRUN_SHELF" not in os.environ:
        return
    shelf, manager = Path(os.environ["TWINRUN_SHELF"], "triton"), cache.FileCacheManager
    make, put = manager.__init__, manager.put

    def making(self: Any, key: str, **kind: bool) -> None:
        make(self, key, **kind)
        self.twinrun_kept = None if any(kind.values()) else shelf / key
        with suppress(OSError, ValueError):
            if self.twinrun_kept:
                fetch(self.twinrun_kept, Path(self.cache_dir))

    def putting(self: Any, *args: Any, **options: Any) -> Any:
        path = put(self, *args, **options)
        with suppress(OSError):
            if KEEPS and self.twinrun_kept:
                add(self.twinrun_kept / Path(path).name, Path(path))
        return path

    manager.__init__, manager.put = making, putting


twinrun_arm.after_import("triton.runtime.cache", share)
