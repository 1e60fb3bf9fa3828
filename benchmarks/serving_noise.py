"""Whether the serving checks stay quiet between two attention kernels on a GPU, and how long they take.

Run it with `python -m benchmarks.serving_noise VENV CHECKPOINT FOLDER [-- SERVER ARGS]`. Its two servers
share one card, and are asked at once. It exits with 1 if any round has an alarm or a doubt.
"""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.servers import serving
from benchmarks.serving_faults import ALPHA, TOOLS, asked
from twinrun.suites.serving.options import ServingSpec
from twinrun.suites.serving.suite import Serving

SHARING = ["--gpu-memory-utilization", "0.05", "--kv-cache-memory-bytes", "6G", "--max-num-seqs", "128"]
KERNELS = {"before": [], "after": ["--attention-backend", "TRITON_ATTN"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv")
    parser.add_argument("checkpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("args", nargs="*")
    parser.add_argument("--rounds", type=int, default=20)
    given = parser.parse_args()
    suite, seconds, flagged = Serving(ServingSpec(name="serving")), [], 0
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        servers = [
            serving(
                given.venv,
                given.checkpoint,
                [*SHARING, *TOOLS, *args, *given.args],
                given.folder / f"{arm}.log",
            )
            for arm, args in KERNELS.items()
        ]
        clients = list(pool.map(stack.enter_context, servers))
        for number in range(1, given.rounds + 1):
            began = time.monotonic()
            before, after = pool.map(partial(asked, suite, number=number), clients)
            seconds.append(time.monotonic() - began)
            found = suite.check(before, after, ALPHA, alike=True)
            flagged += bool(found.deltas)
            said = [f"{delta.verdict}, {delta.finding}" for delta in found.deltas] or found.held
            print(f"Round {number}, {seconds[-1]:.1f} s: {said}", *found.notes, flush=True)
    print(
        f"{flagged} of {given.rounds} rounds were flagged. The median was {statistics.median(seconds):.1f} s."
    )
    sys.exit(bool(flagged))


if __name__ == "__main__":
    main()
