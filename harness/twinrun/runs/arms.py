"""One arm of a target, and the account of all its starts."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial

from twinrun import redaction
from twinrun.diagnosis import server_facts
from twinrun.errors import NodeFault
from twinrun.files.artifacts import make_way, share
from twinrun.records.failures import Failure
from twinrun.records.results import ArmResult, Attempt, PatchedFile, Reuse, Role
from twinrun.records.samples import Sample
from twinrun.runs.ahead import Ahead
from twinrun.runs.baselines import Baseline, shelf_name
from twinrun.runs.journal import Account, Entry
from twinrun.runs.preparation import Prepared
from twinrun.runs.starts import Start
from twinrun.runs.workplace import Allotment, Progress, Workplace
from twinrun.runtimes import proof
from twinrun.runtimes.base import Event, Running, Runtime
from twinrun.suites.base import Script
from twinrun.suites.client import Client
from twinrun.suites.inside import Within


class Arm:
    def __init__(
        self,
        role: Role,
        target: Prepared,
        runtime: Runtime,
        allotment: Allotment,
        workplace: Workplace,
        progress: Progress,
    ) -> None:
        self.role = role
        self.attempts: list[Attempt] = []
        self.probed: list[Sample] = []
        self._target, self._runtime, self._workplace, self._progress = target, runtime, workplace, progress
        self._prepared = target.arms[role]
        self._allotment, self._gpus = allotment, list(self._prepared.gpus)
        self._start: Start | None = None
        self._start_s: float | None = None
        self._events: list[Event] = []
        self._version = self._prepared.build.versions.get("vllm")
        self._kernels: list[str] = []

    @property
    def label(self) -> str:
        return f"{self._target.plan.target.name}, {self.role}"

    @property
    def attempt_number(self) -> int:
        """Of the start under way."""
        return len(self.attempts) + 1

    @property
    def failure(self) -> Failure | None:
        """That of its last start, if that start counts."""
        last = self.attempts[-1] if self.attempts else None
        if last is None or last.interrupted or last.superseded or last.excused:
            return None
        return (
            Failure(kind=last.failure, diagnosis=last.diagnosis) if last.failure and last.diagnosis else None
        )

    @failure.setter
    def failure(self, failure: Failure | None) -> None:
        if failure:
            self.fail(failure)
        elif self.failure:
            self.excuse()

    @property
    def sound(self) -> bool:
        """Whether it has answers that count, and has not failed."""
        return bool(self.attempts) and not (self.attempts[-1].superseded or self.failure)

    @property
    def start_s(self) -> float | None:
        return self._start.start_s if self._start else self._start_s

    @start_s.setter
    def start_s(self, seconds: float | None) -> None:
        self._start_s = seconds

    @property
    def reused(self) -> Reuse | None:
        return next((a.reused for a in self.attempts if a.reused and not a.superseded), None)

    @property
    def superseded(self) -> bool:
        return any(attempt.superseded for attempt in self.attempts)

    @property
    def bare(self) -> bool:
        return any(attempt.disturbed for attempt in self.attempts)

    def within(self, suite: str, stock: Sequence[Sample]) -> Within | None:
        running = self._start.running if self._start else None
        if running is None or not self._runtime.starts_servers:
            return None

        def events() -> list[Event]:
            return [event for event in running.events() if event.get("suite") == suite]

        config = self._prepared.checkpoint.config if self._prepared.checkpoint else {}
        return Within(self.role, shelf_name(self._target), events, stock, self.bare, config)

    def patched_files(self) -> list[PatchedFile]:
        """As they stand, also in a start that is under way."""
        return proof.patched_files(self._target.changes, self.account().events)

    def blame_the_suites_code(self) -> None:
        self._amend_last(disturbed=True)

    def reuse(self, baseline: Baseline) -> None:
        """Enter stored answers in the account, in place of a start."""
        account, log = baseline.account, self._log_name
        if stored := account.attempts[-1].log:
            make_way(self._workplace.artifacts / log)
            share(baseline.artifacts / stored, self._workplace.artifacts / log)
        self.start_s = account.start_s
        self._version, self._kernels = self._version or account.version, self._kernels or account.kernels
        self.attempts.append(Attempt(number=self.attempt_number, log=self._kept(log), reused=baseline.origin))

    def share_artifacts(self, baseline: Baseline, samples: Iterable[Sample]) -> None:
        for path in (path for sample in samples for path in sample.artifacts.values()):
            share(baseline.artifacts / path, self._workplace.artifacts / path)

    share_clips = share_artifacts

    def excuse(self) -> None:
        self._amend_last(excused=True)

    def supersede(self) -> None:
        self.attempts = [attempt.model_copy(update={"superseded": True}) for attempt in self.attempts]

    def serve(
        self, ask: Callable[[Client], Failure | None], meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        start = self._begin()
        self._attempt(start, partial(start.serve, ask, meanwhile=meanwhile))

    def probe(self, probe: Script) -> None:
        start = self._begin()
        self._attempt(start, partial(start.probe, probe))

    def warming_up(self, *, gated: bool = False) -> AbstractContextManager[None]:
        return self._begin().early(gated=gated)

    @property
    def ahead(self) -> Ahead | None:
        return self._start.ahead if self._start else None

    @property
    def untouched(self) -> bool:
        return not (self.attempts or self._start)

    @property
    def passed_a_gate(self) -> bool:
        """In the start that is under way."""
        return bool(self._start and self._start.passed_a_gate)

    def fail(self, failure: Failure) -> None:
        """For answers that were judged only after their server had stopped."""
        self._amend_last(failure=failure.kind, diagnosis=failure.diagnosis)

    def account(self, failing: Failure | None = None) -> Account:
        """As it would stand if twinrun were stopped now. `failing` is what the start under way has shown."""
        attempts, events = self.attempts, self._events
        if (start := self._start) and start.running:
            attempts = [*attempts, self._ended(start, failing).model_copy(update={"interrupted": True})]
            with suppress(NodeFault):
                events = [*events, *_of_the_proof(start.running)]
        return Account(
            attempts=attempts,
            failure=None if self._start else self.failure,
            start_s=self.start_s,
            events=events,
            version=self._version,
            kernels=self._kernels,
            gpus=start.gpus if start else self._gpus,
        )

    def restore(self, entry: Entry) -> None:
        account = entry.step.account
        self.attempts, self.start_s = list(account.attempts), account.start_s
        self._events, self._gpus = list(account.events), account.gpus
        self._version, self._kernels = account.version, account.kernels
        if entry.step.asked is None:
            self.probed = list(entry.samples)

    def result(self) -> ArmResult:
        plan, build, checkpoint = self._prepared.plan, self._prepared.build, self._prepared.checkpoint
        changes, started = self._target.changes, not all(attempt.reused for attempt in self.attempts)
        files = proof.patched_files(changes, self._events)
        return ArmResult(
            status="failed" if self.failure else "sound" if self.attempts else "not_run",
            image=build.name,
            image_digest=build.digest,
            base_digest=build.base_digest,
            commit=build.commit,
            model=plan.model,
            revision=checkpoint.revision if checkpoint else None,
            args=redaction.args_without_secrets(plan.args),
            env=redaction.without_secrets(plan.env),
            gpus=self._gpus,
            vllm_version=self._version,
            kernels=self._kernels,
            patched_files=proof.unwatched_files(changes) if self.attempts and not started else files,
            failure=self.failure.kind if self.failure else None,
            diagnosis=self.failure.diagnosis if self.failure else None,
            attempts=self.attempts,
            reused=self.reused,
        )

    def _attempt(self, start: Start, work: Callable[[Running], Failure | None]) -> None:
        try:
            start.run(work, self._take_account)
        finally:
            self._start, self._gpus, self._start_s = None, start.gpus, start.start_s
            self.probed = start.probed or self.probed
            last = self.attempts[-1] if self.attempts else None
            # Another turn of a server that stayed up is no new start.
            if start.failure or self._runtime.starts_servers or not last or last.failure or last.interrupted:
                self.attempts.append(self._ended(start, start.failure))

    def _begin(self) -> Start:
        if self._start is None:
            with self._workplace.stopwatch("waiting"):
                gpus = self._allotment.gpus(self.role)
            self._start = Start(
                self.role,
                self._target,
                self._runtime,
                gpus,
                self._log_name,
                self._workplace,
                self._progress,
                self.bare,
            )
        return self._start

    def _amend_last(self, **changes: object) -> None:
        self.attempts[-1] = self.attempts[-1].model_copy(update=changes)

    @property
    def _log_name(self) -> str:
        return f"{self._target.plan.target.name}/{self.role}-{self.attempt_number}.log"

    def _kept(self, log: str) -> str | None:
        return log if (self._workplace.artifacts / log).exists() else None

    def _take_account(self, running: Running) -> None:
        facts = server_facts(running.log())
        self._version, self._kernels = self._version or facts.version, facts.kernels or self._kernels
        self._events += _of_the_proof(running)

    def _ended(self, start: Start, failure: Failure | None) -> Attempt:
        return Attempt(
            number=self.attempt_number,
            failure=failure.kind if failure else None,
            diagnosis=failure.diagnosis if failure else None,
            exit_code=start.exit_code,
            log=self._kept(start.log),
            start_s=start.start_s and round(start.start_s, 2),
            duration_s=round(time.monotonic() - start.began, 2),
        )


def _of_the_proof(running: Running) -> list[Event]:
    """A suite keeps what it needs of its own events in its samples."""
    return [event for event in running.events() if "suite" not in event]
