"""How long each page and list route takes, and how many queries it makes, in a large database.

    python -m benchmarks.pages FOLDER [--database-url postgresql://...]

It fills an empty database, which takes minutes and about 4 GB, and reuses one that it has filled.
Requests go through the whole application, in this process, one at a time.
"""

import argparse
import gc
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from sqlalchemy import Engine, event, func, select

from benchmarks.pages_data import (
    FIXES,
    LARGE_RUN,
    RUNS_A_NIGHT,
    SCHEDULE,
    TARGET,
    WATCHED,
    add_large_run,
    fill,
)
from twinrun_service.api.app import create_app
from twinrun_service.queue import open_queue
from twinrun_service.settings import Settings
from twinrun_service.store import tables

TOKEN = "a-token-for-the-benchmark"
# `{run}` is another run at each request.
ROUTES = [
    "/",
    "/runs",
    "/runs?cursor={run}",
    "/runs?verdict=regressed",
    "/runs?verdict=broke",
    f"/runs?target={TARGET}",
    "/runs/{run}",
    "/runs/{run}/answers",
    "/runs/{run}/answers?change=all",
    "/runs/{large}",
    "/runs/{large}/answers?change=all&start=1300",
    "/runs/{large}/answers?suite=logprobs-long",
    "/runs/{large}/audio",
    f"/runs/{{large}}/logs/{TARGET}/after-1.log?line=45000",
    "/fixes",
    f"/fixes/{FIXES[0]}",
    f"/targets/{TARGET}?fix={FIXES[0]}",
    f"/targets/{WATCHED[0]}?schedule={SCHEDULE.name}",
    "/start",
    "/api/v1/runs",
    f"/api/v1/runs?target={WATCHED[0]}&cursor={{run}}",
    "/api/v1/runs/{run}/samples",
    "/api/v1/runs/{run}/deltas",
    "/api/v1/runs/{large}/samples?suite=gsm8k&role=after&pass_number=2",
    "/api/v1/runs/{large}/answers?change=all",
    "/api/v1/runs/{large}/artifacts",
    "/api/v1/history",
    f"/api/v1/history?target={WATCHED[0]}",
    f"/api/v1/history.csv?fix={FIXES[0]}",
    "/api/v1/fixes",
    "/api/v1/nodes",
    "/api/v1/schedules",
    f"/api/v1/schedules/{SCHEDULE.name}/nights",
    "/metrics",
]


@contextmanager
def counting(engine: Engine) -> Iterator[list[str]]:
    """The statements that are made meanwhile."""
    statements: list[str] = []

    def note(_connection: object, _cursor: object, statement: str, *_: object) -> None:
        statements.append(statement)

    event.listen(engine, "before_cursor_execute", note)
    try:
        yield statements
    finally:
        event.remove(engine, "before_cursor_execute", note)


def cpu_clock(engine: Engine) -> Callable[[], float]:
    """Of this process, and of PostgreSQL's if it is on a local socket. Other work distorts this far less."""
    backends: list[Path] = []
    if engine.name == "postgresql" and engine.url.host is None:
        # The requests come one at a time, so a new pool makes do with this one connection.
        engine.dispose()
        with engine.connect() as connection:
            backends.append(Path(f"/proc/{connection.scalar(select(func.pg_backend_pid()))}/schedstat"))
    return lambda: time.process_time() + sum(int(file.read_text().split()[0]) for file in backends) / 1e9


def measure(client: TestClient, engine: Engine, route: str, runs: Sequence[str]) -> str:
    walls, cpus, counts, cpu_seconds = [], [], set(), cpu_clock(engine)
    for run in runs:
        with counting(engine) as statements:
            cpu, wall = cpu_seconds(), time.perf_counter()
            client.get(route.format(run=run, large=LARGE_RUN)).raise_for_status()
            walls.append(1000 * (time.perf_counter() - wall))
            cpus.append(1000 * (cpu_seconds() - cpu))
        counts.add(len(statements))
    figures = (np.median(walls), np.quantile(walls, 0.95), np.quantile(cpus, 0.95))
    return (
        f"| `{route}` | {' | '.join(f'{ms:.0f}' for ms in figures)} | {', '.join(map(str, sorted(counts)))} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--database-url")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=5_000_000)
    parser.add_argument("--requests", type=int, default=40, help="For each route.")
    given = parser.parse_args()
    settings = Settings(
        home=given.folder, database_url=given.database_url, api_token=TOKEN, schedules=[SCHEDULE]
    )
    with open_queue(settings) as queue:
        engine = queue.engine
        if not settings.artifacts_of(LARGE_RUN).exists():
            fill(engine, given.runs // RUNS_A_NIGHT, given.samples // given.runs // 2)
            add_large_run(engine, settings.artifacts_of(LARGE_RUN), passes=8)
            if engine.name == "postgresql":
                # Autovacuum would have done so by now.
                with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                    connection.exec_driver_sql("ANALYZE")
        with engine.connect() as connection:
            runs = connection.scalars(select(tables.runs.c.id)).all()
            samples = connection.scalar(select(func.count()).select_from(tables.samples))
        print(f"{engine.name}: {len(runs):,} runs, {samples:,} samples\n")
        print("| Route | Median, ms | p95, ms | p95 of CPU time, ms | Queries |\n" + "| --- " * 5 + "|")
        with TestClient(create_app(queue), headers={"Authorization": f"Bearer {TOKEN}"}) as client:
            # As `twinrun serve` does.
            gc.freeze()
            for route in ROUTES:
                chosen = random.Random(route).choices(runs, k=given.requests)
                print(measure(client, engine, route, chosen), flush=True)


if __name__ == "__main__":
    main()
