"""Whether changed code is seen to run under torch.compile, CUDA graphs and Triton, with no bit changed.

Run it with `python -m benchmarks.watching VENV CHECKPOINT FOLDER` on a GPU host, with vLLM 0.22.0 in VENV
and `local:smollm2-1.7b-nvfp4`. Its servers share one card. It exits with 1 unless all is as it should be.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.servers import serving
from twinrun.records.results import TargetResult
from twinrun.runs.request import Protocol, Request
from twinrun.suites.problems import splits
from twinrun_service.jobs import execute
from twinrun_service.settings import load_settings

PATCHES = Path(__file__).parent / "planted" / "watching"
SHARING = ["--gpu-memory-utilization", "0.03", "--kv-cache-memory-bytes", "1G", "--max-num-seqs", "64"]
ARGS = ["--max-model-len", "4096", "--attention-backend", "TRITON_ATTN", *SHARING]
RAN = {
    "LlamaMLP.forward": True,
    "kernel_unified_attention": True,
    "_cast_kv_tile": True,
    "apply_softcap": False,
    "apply_top_k_top_p": None,
}


class Silent:
    def say(self, message: str) -> None:
        pass

    def count(self, label: str, done: int, total: int) -> None:
        pass


def judged(patch: str, image: str, model: Path, folder: Path) -> TargetResult:
    settings = load_settings().with_options(runtime="process", home=folder / patch)
    files = [str(PATCHES / f"{patch}.yaml")]
    request = Request(
        image=image,
        model=str(model),
        patch=files,
        args=ARGS,
        suites=["logprobs"],
        protocol=Protocol(limit=32),
    )
    return execute(request, settings, Silent()).targets[0]


def logprobs(watched: bool, image: str, model: Path, folder: Path) -> list[float]:
    """Of the patched server, one request at a time, in prefill and in decode."""
    log, edits = folder / f"watched-{watched}.log", PATCHES / "reached.yaml"
    with serving(image, str(model), ARGS, log, edits=edits, watched=watched) as client:
        texts = [client.tokenize(f"{p['question']} {p['answer']}")[0] for p in splits()["test"][:32]]
        return [v for t in texts for v in (*client.score(t).logprobs, *client.generate(t, 32).logprobs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    place = given.venv, given.checkpoint, given.folder
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(judged, patch, *place) for patch in ("reached", "unreached")]
        readings = [pool.submit(logprobs, watched, *place) for watched in (True, False)]
    reached, unreached = (run.result() for run in runs)
    watched, unwatched = (reading.result() for reading in readings)
    ran = {f.name: f.ran for file in reached.arms.after.patched_files for f in file.functions}
    differing = sum(one != other for one, other in zip(watched, unwatched, strict=True))
    checks = {
        f"Reached: {reached.verdict}. {reached.reason}": reached.verdict == "no_harm",
        f"Ran: {ran}": ran == RAN,
        f"Unreached: {unreached.verdict}. {unreached.reason}": unreached.verdict == "undecided",
        f"Watching changed {differing} of {len(watched)} log-probabilities.": not differing,
    }
    print("\n".join(checks))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
