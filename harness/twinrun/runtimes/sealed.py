"""Images that cannot be written to or built upon. Each start of after patches a copy of its own."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from twinrun.runtimes import jobs, layout
from twinrun.runtimes.base import SHELF_VARIABLE, Build, Files, Launch
from twinrun.runtimes.gpus import showing
from twinrun.runtimes.variables import COMPILE_CACHES

_ENTER = Path(__file__).parent / "inside" / "enter.py"


class SealedImages:
    def __init__(self) -> None:
        self._known: dict[str | None, tuple[str, Files]] = {}

    def __contains__(self, build: Build) -> bool:
        return build.digest in self._known

    def add(self, stock: Build, reference: str) -> Build:
        """`reference` is what the runtime starts it by."""
        self._known[stock.digest] = reference, {}
        return stock

    def reference(self, build: Build) -> str:
        return self._known[build.digest][0]

    def patched(self, stock: Build, files: Files) -> Build:
        reference, earlier = self._known[stock.digest]
        recipe = str(stock.digest).encode() + jobs.rewrite(files)["job.json"]
        digest = f"sha256:{hashlib.sha256(recipe).hexdigest()}"
        self._known[digest] = reference, {**earlier, **files}
        return replace(stock, name=f"{stock.name} + patch", digest=digest, files={**stock.files, **files})

    def start(
        self, launch: Launch, checkpoint: str, address: tuple[str, int], api_key: str, shelf: str
    ) -> tuple[jobs.Job, list[str]]:
        """The job and its command. The variables are in the job, so no scheduler sees or changes them."""
        job, words = layout.start_job(launch, checkpoint, *address)
        ours = {name: f"{layout.PRIVATE}/{name.lower()}" for name in COMPILE_CACHES}
        ours |= {"VLLM_API_KEY": api_key, **showing(launch.gpus)}
        ours |= {SHELF_VARIABLE: shelf} if launch.shelf else {}
        given = {
            "private": layout.PRIVATE,
            "env": {**layout.arm_environment(), **launch.passed_on, **launch.env, **ours},
            "packages": dict(launch.build.packages),
            "files": jobs.encoded(self._known[launch.build.digest][1]),
        }
        job |= {"enter.py": _ENTER.read_bytes(), "enter.json": json.dumps(given).encode()}
        return job, ["python3", "-I", "-S", f"/{jobs.FOLDER}/enter.py", *words, *layout.AGENT]
