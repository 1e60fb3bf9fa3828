"""The demo's real fix, on real vLLM, behind the tests' own Kubernetes and Slurm.

Run it as root with `python -m benchmarks.on_schedulers`. It needs Docker to make the image, and exits 1
unless both give `fixed`.
"""

import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.clusters import kubernetes, slurm
from twinrun.checkpoints.local import local_checkpoint
from twinrun.fixes.folders import load_fix, shipped_fixes
from twinrun.runtimes.docker.engines import connect
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun_service.settings import Settings

_FIX, _TARGET, _IMAGE = "qwen3-omni-lm-head-prefix", "miniature", "localhost/vllm:cpu"


def _save(image: str, archive: Path) -> Path:
    with (
        closing(DockerRuntime("benchmark", Settings().cache, print)) as runtime,
        closing(connect()) as engine,
    ):
        found = engine.images.get(str(runtime.stock(image, [], []).digest))
        found.tag(_IMAGE)
        try:
            with archive.open("wb") as file:
                file.writelines(engine.images.get(_IMAGE).save(named=_IMAGE))
        finally:
            engine.images.remove(_IMAGE)
    return archive


def _verdict(box: Any, user: list[str], runtime: str, image: str, model: Path) -> str:
    run = ["twinrun", "run", _FIX, "--target", _TARGET, "--runtime", runtime, "--gpus", "0", "--json"]
    began = time.monotonic()
    words = [box.enter, *user, *run, "--image", image, "--model", model]
    found = json.loads(subprocess.run(words, cwd=box.folder, stdout=subprocess.PIPE).stdout)
    reason = found["targets"][0]["reason"]
    print(f"{runtime}: {found['verdict']} in {time.monotonic() - began:.0f} s. {reason}", flush=True)
    return str(found["verdict"])


def main() -> None:
    [target] = [each for each in load_fix(shipped_fixes()[_FIX]).file.targets if each.name == _TARGET]
    image, model = str(target.image), local_checkpoint(str(target.model), Settings().cache, print)
    with kubernetes.cluster() as box:
        kubernetes.load(box, _save(image, box.folder / "vllm.tar"))
        verdicts = [_verdict(box, [], "kubernetes", _IMAGE, model)]
    with slurm.cluster() as box:
        archive, copy = _save(image, box.folder / "home" / "vllm.tar"), box.folder / "home" / model.name
        box.shell('cp -r "$MODEL" "$COPY" && chown -R tester "$COPY"', MODEL=model, COPY=copy)
        verdicts.append(_verdict(box, slurm.as_tester(box), "slurm", f"docker-archive:{archive}", copy))
    sys.exit(0 if verdicts == ["fixed"] * 2 else 1)


if __name__ == "__main__":
    main()
