"""Whether each serving check catches a fault that is planted in real vLLM, and passes harmless changes.

Run it with `python -m benchmarks.serving_faults FOLDER [CHECK ...]`. One server has all the changes, each
behind a switch, and is stock with all of them off. It exits with 1 unless all is as it should be.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from benchmarks.servers import serving
from twinrun.records.samples import Sample
from twinrun.suites.client import Client
from twinrun.suites.serving.options import CheckName, ServingSpec
from twinrun.suites.serving.suite import Serving

# What the suite gets of the false-alarm budget among the default suites.
ALPHA = 0.0005
EDITS = Path(__file__).parent / "planted" / "serving.yaml"
HARMLESS = ("activation", "residual")
COMMON = ["--enforce-eager", "--max-model-len", "1024"]
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
DRAFTS = ["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}']
# vLLM 0.29.0 dies of a picture that is not split into tiles, and this size gives the fewest.
SEEING = ["--mm-processor-kwargs", '{"size": {"longest_edge": 1024}}', "--mm-processor-cache-gb", "0"]
SERVERS = {
    "text": ("local:smollm2-135m-nvfp4", TOOLS),
    "speculative": ("local:smollm2-135m-nvfp4", DRAFTS),
    "images": ("HuggingFaceTB/SmolVLM-256M-Instruct", [*SEEING, "--no-enable-prefix-caching"]),
}


def asked(suite: Serving, client: Client, number: int = 1) -> list[Sample]:
    return list(suite.ask(client.for_pass(number), suite.questions))


@contextmanager
def switched(folder: Path, names: Sequence[str]) -> Iterator[None]:
    for name in names:
        (folder / name).touch()
    try:
        yield
    finally:
        for name in names:
            (folder / name).unlink()


def holds(check: CheckName, client: Client, folder: Path) -> bool:
    suite, began = Serving(ServingSpec(name="serving", checks=[check])), time.monotonic()
    stock, seconds = asked(suite, client), time.monotonic() - began
    with switched(folder, HARMLESS):
        harmless = asked(suite, client)
    with switched(folder, [check]):
        faulty = asked(suite, client)
    for name, samples in dict(stock=stock, harmless=harmless, faulty=faulty).items():
        (folder / f"{check}-{name}.jsonl").write_text("".join(f"{s.model_dump_json()}\n" for s in samples))
    passed, caught = (suite.check(stock, after, ALPHA, alike=True) for after in (harmless, faulty))
    left_out = ", ".join(filter(None, passed.left_out.values())) or "nothing"
    print(f"{check}, {seconds:.0f} s. Not asked: {left_out}.")
    for name, found in (("harmless", passed), ("fault", caught)):
        print(
            f"  {name}: {[f'{d.verdict}, {d.finding}' for d in found.deltas] or 'holds'}",
            *found.notes,
            flush=True,
        )
    return bool(passed.held) and [delta.verdict for delta in caught.deltas] == ["regressed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checks", nargs="*", default=get_args(CheckName))
    given = parser.parse_args()
    results, folder = [], given.folder.absolute()
    for name, (model, args) in SERVERS.items():
        if checks := [check for check in given.checks if name == (check if check in SERVERS else "text")]:
            place, log = ("local:vllm-0.29.0", model, [*COMMON, *args]), folder / f"{name}.log"
            with serving(*place, log, edits=EDITS, env={"PLANTED": str(folder)}) as client:
                results += [holds(check, client, folder) for check in checks]
    print(f"{sum(results)} of {len(results)} checks catch their fault and pass the harmless changes.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
