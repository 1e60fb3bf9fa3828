"""Many quick runs in containers, while workers, containers and the database are killed and the disk fills up.

Run it as root with `python -m benchmarks.soak FOLDER`, since it mounts a small disk there. It exits 1 if a
run is lost or wrong, or anything leaks. docs/benchmarks.md has the method and the figures.
"""

import argparse
import random
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import docker
import httpx2
from docker.errors import APIError

from tests.integration.services import Postgres, a_node, a_service
from tests.standin import installs, write_problems

_LEASE_S = 5
_AHEAD = 8
_BETWEEN_BLOWS_S = (4, 12)
_FULL_DISK_S = 8
_PATIENCE_S = 600
_GROWTH = 1.1
# The patch, what else is asked for, and the right verdict.
KINDS: list[tuple[Any, dict[str, Any], str]] = [
    (installs.MENDS_LOADING, {"env": {"STANDIN_DIE": "no weights"}}, "fixed"),
    (installs.BREAKS_LOADING, {}, "broke"),
    (installs.HARMLESS, {"suites": ["gsm8k"]}, "no_harm"),
    (("model.py", "if not right:", "if True:"), {"suites": ["gsm8k"]}, "regressed"),
]


class Soak:
    def __init__(
        self, service: Any, postgres: Any, engine: docker.DockerClient, disk: Path, seed: int
    ) -> None:
        self._service, self._postgres, self._engine, self._disk = service, postgres, engine, disk
        self._random = random.Random(seed)
        service.serve("--no-worker")
        # One is never killed, so that its memory can be watched.
        self._steady, self._victim = service.workers(2)
        self._expected: dict[str, str] = {}
        self._ended: dict[str, dict[str, Any]] = {}
        self._blows: Counter[str] = Counter()
        self._usage: list[tuple[int, int, int]] = []

    def run(self, runs: int) -> None:
        blows: list[Callable[[], None]] = []
        next_blow, moved = 0.0, time.monotonic()
        while len(self._ended) < runs and time.monotonic() - moved < _PATIENCE_S:
            if len(self._expected) < min(runs, len(self._ended) + _AHEAD):
                self._submit()
                continue
            if self._collect():
                moved = time.monotonic()
            if time.monotonic() > next_blow:
                if not blows:
                    blows = [self._kill_a_worker, self._kill_the_database, self._fill_the_disk]
                    blows += [self._kill_a_container] * 3
                    self._random.shuffle(blows)
                blows.pop()()
                next_blow = time.monotonic() + self._random.uniform(*_BETWEEN_BLOWS_S)
            time.sleep(1)

    def report(self) -> bool:
        """Whether all is well."""
        time.sleep(4 * _LEASE_S)
        verdicts = Counter(
            "right" if run["verdict"] == self._expected[id] else str(run["verdict"])
            for id, run in self._ended.items()
        )
        wrong = sum(verdicts.values()) - verdicts["right"] - verdicts["error"]
        reasons = Counter(
            reason_of(run) for id, run in self._ended.items() if run["verdict"] != self._expected[id]
        )
        left = {
            table: self._service.sql(f"SELECT count(*) FROM {table}")[0][0] for table in ("leases", "journal")
        }
        left["containers"] = len(self._containers(running_only=False))
        quarter = max(len(self._usage) // 4, 1)
        early, late = (
            [median(column) for column in zip(*part, strict=True)]
            for part in (self._usage[quarter : 2 * quarter], self._usage[-quarter:])
        )
        print(f"Accepted {len(self._expected)}, ended {len(self._ended)}: {dict(verdicts)}")
        print(*(f"  {count} x {reason}" for reason, count in reasons.items()), sep="\n")
        print(f"Blows: {dict(self._blows)}\nLeft behind: {left}")
        print(f"The steady worker's MiB, threads and files: {early} in quarter 2, {late} in quarter 4")
        lost = len(self._expected) - len(self._ended)
        return not (lost or wrong or any(left.values()) or late[0] > _GROWTH * early[0])

    def _submit(self) -> None:
        edit, fields, verdict = KINDS[len(self._expected) % len(KINDS)]
        key = {"Idempotency-Key": f"soak {len(self._expected)}"}
        reply = self._service.api.post("runs", json=self._service.body(edit, **fields), headers=key)
        if reply.status_code != 503:
            self._expected[reply.raise_for_status().json()["id"]] = verdict

    def _collect(self) -> bool:
        before = len(self._ended)
        for id in self._expected.keys() - self._ended.keys():
            with suppress(httpx2.HTTPStatusError):
                if self._service.api.get(f"runs/{id}/progress").raise_for_status().json()["verdict"]:
                    self._ended[id] = self._service.api.get(f"runs/{id}").raise_for_status().json()
                    self._usage.append(_usage(self._steady.pid))
                    print(len(self._ended), self._ended[id]["verdict"], file=sys.stderr, flush=True)
        return len(self._ended) > before

    def _containers(self, *, running_only: bool) -> list[str]:
        found = self._engine.api.containers(all=not running_only, filters={"label": "twinrun.run"})
        return [each["Id"] for each in found if each["Labels"]["twinrun.run"] in self._expected]

    def _kill_a_worker(self) -> None:
        self._victim.kill()
        [self._victim] = self._service.workers()
        self._blows["workers"] += 1

    def _kill_a_container(self) -> None:
        if running := self._containers(running_only=True):
            with suppress(APIError):
                self._engine.api.kill(self._random.choice(running))
                self._blows["containers"] += 1

    def _kill_the_database(self) -> None:
        self._postgres.stop()
        time.sleep(self._random.uniform(0, 2 * _LEASE_S))
        self._postgres.start()
        self._blows["database"] += 1

    def _fill_the_disk(self) -> None:
        with (self._disk / "ballast").open("wb", buffering=0) as ballast:
            with suppress(OSError):
                while ballast.write(bytes(4096)):
                    pass
            time.sleep(_FULL_DISK_S)
        (self._disk / "ballast").unlink()
        self._blows["full disk"] += 1


def reason_of(run: dict[str, Any]) -> str:
    said = run["problem"]["message"] if run["problem"] else run["targets"][0]["reason"]
    return f"{run['verdict']}: {re.sub('[0-9a-f]{12,}', 'ID', said)[:200]}"


def _usage(pid: int) -> tuple[int, int, int]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return int(status["VmRSS"].split()[0]) // 1024, int(status["Threads"]), files


@contextmanager
def _small_disk(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, which keeps the processes' logs")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    folder = args.folder.absolute()
    with ExitStack() as stack:
        disk = stack.enter_context(_small_disk(folder / "home" / "artifacts"))
        (checkpoint := folder / "checkpoint").mkdir()
        (checkpoint / "config.json").write_text("{}")
        engine = stack.enter_context(closing(docker.from_env()))
        image = installs.make_image(engine, f"twinrun-soak:{secrets.token_hex(4)}", "LABEL soak=1")
        stack.callback(installs.remove_image, engine, image)
        postgres = Postgres(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres.start()
        stack.callback(postgres.stop)
        settings = dict(
            database_url=postgres.new_database(),
            nodes=[a_node("gpus", 3)],
            gsm8k_dir=write_problems(folder / "sums", test=24, train=8),
            **dict(lease_seconds=_LEASE_S, worker_runs=2, margin=0.3),
        )
        service = stack.enter_context(a_service(folder, image, str(checkpoint), **settings))
        soak = Soak(service, postgres, engine, disk, args.seed)
        soak.run(args.runs)
        well = soak.report()
    sys.exit(0 if well else 1)


if __name__ == "__main__":
    main()
