"""Quick runs through the Helm chart on the tests' own Kubernetes, while pods and workers are killed.

Run it as root with `python -m benchmarks.kubernetes_soak`. It exits 1 if a run is lost or wrong, or a job is
left. docs/benchmarks.md has the method and the figures.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.soak import KINDS, reason_of
from tests.clusters import chart, kubernetes
from tests.clusters.operators import Kubernetes, output
from tests.standin.installs import write_diff

_BETWEEN_BLOWS_S = (15, 45)
_PATIENCE_S = 900
_LEASE_S = 20


def _submit(api: Any, number: int) -> tuple[str, str]:
    edit, fields, verdict = KINDS[number % len(KINDS)]
    with tempfile.NamedTemporaryFile() as file:
        patch = Path(write_diff(Path(file.name), edit)).read_text()
    body = {"image": kubernetes.IMAGE, "model": chart.MODEL, "inspect": False, "suites": ["loads"]}
    return api.post("runs", json=body | {"patch": patch} | fields).raise_for_status().json()["id"], verdict


def _strike(chance: random.Random) -> str:
    at_once = ("delete", "pod", "--force", "--grace-period=0", "--ignore-not-found", "--wait=false")
    if chance.random() < 1 / 3:
        workers = chart.kubectl("get", "pods", "--selector=app.kubernetes.io/component=worker", "-o", "name")
        chart.kubectl(*at_once, chance.choice(workers.split()).removeprefix("pod/"))
        return "workers"
    running = [pod for pod in Kubernetes().pods() if pod["status"]["phase"] == "Running"]
    if not running:
        return "missed"
    output("kubectl", *at_once, chance.choice(running)["metadata"]["name"])
    return "pods"


def _soak(api: Any, runs: int, chance: random.Random) -> bool:
    expected = dict(_submit(api, number) for number in range(runs))
    ended: dict[str, dict[str, Any]] = {}
    blows, moved = Counter[str](), time.monotonic()
    while len(ended) < runs and time.monotonic() - moved < _PATIENCE_S:
        time.sleep(chance.uniform(*_BETWEEN_BLOWS_S))
        blows[_strike(chance)] += 1
        for id in expected.keys() - ended.keys():
            if api.get(f"runs/{id}/progress").json()["verdict"]:
                ended[id], moved = api.get(f"runs/{id}").json(), time.monotonic()
        print(len(ended), dict(blows), file=sys.stderr, flush=True)
    time.sleep(4 * _LEASE_S)
    left = output("kubectl", "get", "jobs,pods", "--output=name").split()
    others = [run for id, run in ended.items() if run["verdict"] != expected[id]]
    print(f"Accepted {runs}, ended {len(ended)}, right {len(ended) - len(others)}")
    print(*(f"  {count} x {reason}" for reason, count in Counter(map(reason_of, others)).items()), sep="\n")
    print(f"Blows: {dict(blows)}\nLeft behind: {left}")
    return len(ended) == runs and not left and all(run["verdict"] == "error" for run in others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if os.environ.get("TEST_CLUSTER") != kubernetes.NODE:
        with kubernetes.cluster() as box:
            again = [sys.executable, "-m", "benchmarks.kubernetes_soak", *sys.argv[1:]]
            sys.exit(subprocess.run([box.enter, "env", f"TEST_CLUSTER={kubernetes.NODE}", *again]).returncode)
    with chart.installed(workers=2, problems=24, lease_seconds=_LEASE_S, worker_runs=2, margin=0.3) as api:
        well = _soak(api, args.runs, random.Random(args.seed))
    sys.exit(0 if well else 1)


if __name__ == "__main__":
    main()
