"""One real server, for a benchmark that asks it without a run."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from twinrun.patches import apply_patch, read_patch
from twinrun.runtimes import proof
from twinrun.runtimes.base import Launch
from twinrun.runtimes.process.runtime import ProcessRuntime
from twinrun.suites.client import Client
from twinrun_service.settings import load_settings


@contextmanager
def serving(
    image: str,
    model: str,
    args: Sequence[str],
    log: Path,
    *,
    edits: Path | None = None,
    env: Mapping[str, str] = {},
    watched: bool = False,
) -> Iterator[Client]:
    log.parent.mkdir(parents=True, exist_ok=True)
    patch = read_patch([edits]) if edits else None
    with closing(ProcessRuntime(load_settings().cache, print)) as runtime:
        stock = runtime.stock(image, patch.paths if patch else [], [])
        applied = apply_patch(patch, stock.files) if patch else None
        if applied and applied.status != "applies":
            sys.exit("\n".join(applied.problems))
        changes = applied.changes if applied else []
        launch = Launch(
            build=runtime.patched(stock, {c.path: c.after for c in changes}) if changes else stock,
            log=log,
            checkpoint=runtime.disk.fetch(model, None, stock).folder,
            args=[*args, "--served-model-name", "m"],
            env=env,
            gpus=runtime.gpus()[:1],
            watch=proof.watch_list(changes, patched=True) if watched else {},
        )
        with (
            runtime.start(launch) as arm,
            Client(arm.url, api_key=arm.api_key, model="m", timeout=600) as client,
        ):
            while not client.healthy():
                if arm.exit_code() is not None:
                    sys.exit(f"The server ended. See {log}.")
                time.sleep(0.5)
            yield client
