"""Take runs and longer work from the queues, and take over from workers that are gone."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError

from twinrun.errors import TwinrunError
from twinrun.files.text import printable
from twinrun.records.results import Problem
from twinrun_service import bisecting
from twinrun_service.bot import following
from twinrun_service.errors import Superseded
from twinrun_service.execution.caretaker import Caretaker
from twinrun_service.execution.heartbeat import Heartbeat
from twinrun_service.execution.reporting import Reporter
from twinrun_service.jobs import carry_out
from twinrun_service.nightly.nights import conduct, start_due_nights
from twinrun_service.nightly.notices import deliver_notices
from twinrun_service.queue import APPLICATION, BISECTIONS, NIGHTS, PULLS, RUNS, VERSION, Queue
from twinrun_service.store.claims import Claim, runs_for
from twinrun_service.store.database import connect
from twinrun_service.store.workers import Workers

# A run that takes its worker down with it, by its memory for instance, must not go round for ever.
MAX_TRIES = 10
_POLL_S = 1.0
_CLEAN_UP_S = 20
_KEEP_WORKFLOWS, _FORGET_EVERY_S = timedelta(days=7), 3600

logger = logging.getLogger(__name__)


@contextmanager
def working(queue: Queue, alive_file: Path | None = None) -> Iterator[None]:
    """DBOS allows one of these a process. Afterwards its threads never end, so the process has to."""
    with Heartbeat(queue.engine, queue.settings.lease_seconds, takes_runs=True) as heartbeat:
        worker = _Worker(queue, heartbeat, alive_file)
        try:
            worker.start()
            yield
        finally:
            worker.stop()


class _Worker:
    def __init__(self, queue: Queue, heartbeat: Heartbeat, alive_file: Path | None) -> None:
        self._queue, self._heartbeat, self._alive_file = queue, heartbeat, alive_file
        self._settings, self._engine = queue.settings, queue.engine
        self._stopping = threading.Event()
        self._busy: set[str] = set()
        self._changed = threading.Condition()

    def start(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": VERSION,
                # New for each process, so that a restarted worker is one more case of taking over.
                "executor_id": self._heartbeat.id,
                "system_database_engine": connect(self._settings),
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )
        # An earlier twinrun queued a workflow for each run. Those runs are taken like any other.
        self._register(RUNS, lambda _: True)
        self._register(NIGHTS, lambda night: conduct(self._queue, night))
        self._register(BISECTIONS, partial(bisecting.conduct, self._queue))
        self._register(PULLS, partial(following.conduct, self._queue))
        DBOS.launch()
        for name in (NIGHTS, BISECTIONS, PULLS):
            DBOS.register_queue(name)
        chores: list[Callable[[], None]] = [
            self._take_over,
            lambda: start_due_nights(self._queue, datetime.now(UTC)),
            partial(deliver_notices, self._engine, self._settings),
            *(Caretaker(self._engine, node, self._settings).tend for node in self._settings.providers()),
        ]
        # A thread each, so that a node or a webhook that hangs holds up nothing else.
        for chore in chores:
            threading.Thread(target=self._repeat, args=[chore], daemon=True).start()
        threading.Thread(target=self._repeat, args=[self._take_runs, _POLL_S], daemon=True).start()
        threading.Thread(target=self._repeat, args=[self._forget, _FORGET_EVERY_S], daemon=True).start()

    def stop(self) -> None:
        """Runs remove their servers and stay open, for another worker to go on with."""
        self._stopping.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, _CLEAN_UP_S)

    def _register(self, name: str, advance: Callable[[str], bool]) -> None:
        @DBOS.step(name=f"{name}-step")
        def step(id: str) -> None:
            while not self._stopping.is_set():
                if self._guarded(partial(advance, id)):
                    return
                self._stopping.wait(_POLL_S)
            # Returning or raising would tell DBOS that the workflow has ended.
            threading.Event().wait()

        @DBOS.workflow(name=name, max_recovery_attempts=None)
        def workflow(id: str) -> None:
            step(id)

    def _take_runs(self) -> None:
        """Not through a queue of DBOS's, whose limit is one number for all workers."""
        for run_id in runs_for(self._engine, self._heartbeat.id):
            with self._changed:
                if self._stopping.is_set() or len(self._busy) >= self._settings.worker_runs:
                    return
                if run_id not in self._busy:
                    threading.Thread(
                        target=self._guarded, args=[partial(self._run, run_id)], daemon=True
                    ).start()
                    self._busy.add(run_id)

    def _run(self, run_id: str) -> None:
        claim = Claim(self._engine, run_id, self._heartbeat.id)
        try:
            with suppress(Superseded):
                if (tries := claim.take()) is None:
                    return
                if tries > MAX_TRIES:
                    message = f"It was interrupted {MAX_TRIES} times. See the workers' logs."
                    claim.end(Problem(message=message))
                else:
                    reporter = Reporter(_Logged(run_id), self._stopping)
                    carry_out(claim, self._heartbeat, self._settings, reporter)
        finally:
            with self._changed:
                self._busy.remove(run_id)
                self._changed.notify_all()

    def _take_over(self) -> None:
        self._heartbeat.drop_the_absent()
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        executors = {workflow.executor_id for workflow in pending if workflow.executor_id}
        if gone := executors - Workers(self._engine).known() - {self._heartbeat.id}:
            logger.warning("taking over from %s", ", ".join(sorted(gone)))
            DBOS.recover_workflows(sorted(gone))
        if self._alive_file and self._heartbeat.healthy:
            self._alive_file.touch()

    def _forget(self) -> None:
        self._queue.forget_ended(datetime.now(UTC) - _KEEP_WORKFLOWS)

    def _repeat(self, chore: Callable[[], None], every_s: float | None = None) -> None:
        while not self._stopping.is_set():
            self._guarded(chore)
            self._stopping.wait(every_s or min(self._settings.lease_seconds / 10, 5))

    def _guarded(self, work: Callable[[], bool | None]) -> bool | None:
        try:
            return work()
        except (SQLAlchemyError, TwinrunError) as error:
            # SQLAlchemy's own message would quote the statement's values.
            logger.warning("%s", " ".join(str(getattr(error, "orig", error)).split()))
        except Exception:
            logger.exception("the worker failed, and tries again")
        return None


class _Logged:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def say(self, message: str) -> None:
        logger.info("run %s: %s", self._run_id, printable(message))

    def count(self, label: str, done: int, total: int) -> None:
        if done == total:
            self.say(f"{label}: {total} asked")
