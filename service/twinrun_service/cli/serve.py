"""`twinrun serve`, `twinrun worker` and `twinrun migrate`."""

import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twinrun.errors import BadInput, NodeFault
from twinrun.redaction import HidingFormatter, knowing
from twinrun.runtimes.interrupts import heed_interrupt
from twinrun_service.cli.output import stderr

if TYPE_CHECKING:
    from twinrun_service.queue import Queue

DEFAULT_PORT = 8642

_LAST_REQUESTS_S = 5


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = DEFAULT_PORT,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave the runs to `twinrun worker`.")
    ] = False,
) -> None:
    """Run the API, a worker and the schedules."""
    import uvicorn

    from twinrun_service.api.app import create_app
    from twinrun_service.tokens import token_file

    with _listening(host, port) as listener, _service() as (queue, start_worker):
        app = create_app(queue)
        # Or every few large pages would wait while the collector walks all that has been imported.
        gc.freeze()
        if not no_worker:
            start_worker(None)
        where = f"[{host}]" if ":" in host else host
        stderr.print(f"Serving at http://{where}:{listener.getsockname()[1]}", soft_wrap=True)
        if queue.settings.api_token is None:
            stderr.print(f"The token is in {token_file(queue.settings)}", soft_wrap=True)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, timeout_graceful_shutdown=_LAST_REQUESTS_S
        )
        heed_interrupt()
        uvicorn.Server(config).run([listener])


def worker(
    alive_file: Annotated[
        Path | None, typer.Option(help="Touched every few seconds while all is well.")
    ] = None,
) -> None:
    """Carry out queued runs and the schedules."""
    with _service() as (_, start_worker):
        start_worker(alive_file)
        stderr.print("Waiting for runs")
        while True:
            heed_interrupt()
            signal.pause()


def migrate() -> None:
    """Bring the database up to date. Every other command does so by itself."""
    from twinrun_service.queue import open_queue
    from twinrun_service.settings import load_settings
    from twinrun_service.store.database import address

    with open_queue(load_settings()) as queue:
        stderr.print(f"The database {address(queue.engine)} is up to date.", soft_wrap=True)


@contextmanager
def _service() -> Iterator[tuple["Queue", Callable[[Path | None], None]]]:
    from twinrun_service.queue import open_queue
    from twinrun_service.settings import load_settings
    from twinrun_service.tokens import secrets_of
    from twinrun_service.vetting import doubts, faults
    from twinrun_service.worker import working

    handler = logging.StreamHandler()
    handler.setFormatter(HidingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("twinrun_service").setLevel(logging.INFO)
    settings = load_settings()
    if found := faults(settings):
        raise BadInput("\n".join(["The service cannot work with these settings.", *found]))
    for doubt in doubts(settings):
        logging.getLogger(__name__).warning("%s", doubt)
    with suppress(KeyboardInterrupt), open_queue(settings) as queue, ExitStack() as stack:
        stack.enter_context(knowing(secrets_of(settings)))
        yield queue, lambda alive_file: stack.enter_context(working(queue, alive_file))
    # The threads of unfinished workflows are never let go, and Python would wait for them.
    sys.stderr.flush()
    os._exit(0)


@contextmanager
def _listening(host: str, port: int) -> Iterator[socket.socket]:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise NodeFault(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port.") from error
    with listener:
        yield listener
