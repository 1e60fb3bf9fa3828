"""Start one arm, hand it to its questions, and keep an account of every start."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from twinrun import redaction, server_args
from twinrun.diagnosis import diagnose, server_facts
from twinrun.errors import Inconclusive, NodeFault
from twinrun.files.artifacts import make_way, share
from twinrun.records.failures import BREAKDOWNS, HUNG, Diagnosis, Failure, FailureKind
from twinrun.records.results import ArmResult, Attempt, Reuse, Role
from twinrun.records.samples import Sample
from twinrun.records.targets import AUDIO_SUITES, SuiteSpec
from twinrun.runs.baselines import Baseline
from twinrun.runs.endings import why_it_ended
from twinrun.runs.journal import Account, Entry
from twinrun.runs.preparation import Prepared
from twinrun.runs.workplace import Allotment, Progress, Workplace
from twinrun.runtimes import proof, variables
from twinrun.runtimes.base import Event, Launch, Running, Runtime
from twinrun.suites.client import Client
from twinrun.suites.loads.suite import Loads
from twinrun.suites.probe.suite import Probe

_POLL_S = 0.25
# vLLM's front end outlives its dead engine by a few seconds.
_DYING_S = 20


@dataclass
class _Start:
    log: str
    began: float
    stack: ExitStack
    running: Running | None = None
    ready_s: float | None = None
    """When a server that was started early first answered."""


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
        self.failure: Failure | None = None
        self.start_s: float | None = None
        self.probed: list[Sample] = []
        self._target, self._runtime, self._workplace, self._progress = target, runtime, workplace, progress
        self._prepared = target.arms[role]
        self._allotment, self._gpus = allotment, list(self._prepared.gpus)
        self._start: _Start | None = None
        self._events: list[Event] = []
        self._version = self._prepared.build.versions.get("vllm")
        self._kernels: list[str] = []
        self._stopwatch = workplace.stopwatch

    @property
    def label(self) -> str:
        return f"{self._target.plan.target.name}, {self.role}"

    @property
    def attempt_number(self) -> int:
        """Of the start under way."""
        return len(self.attempts) + 1

    @property
    def reused(self) -> Reuse | None:
        return next((a.reused for a in self.attempts if a.reused and not a.superseded), None)

    @property
    def superseded(self) -> bool:
        return any(attempt.superseded for attempt in self.attempts)

    def reuse(self, baseline: Baseline) -> None:
        """Enter stored answers in the account, in place of a start."""
        account, log = baseline.account, self._log_name
        if stored := account.attempts[-1].log:
            make_way(self._workplace.artifacts / log)
            share(baseline.artifacts / stored, self._workplace.artifacts / log)
        self.start_s = account.start_s
        self._version, self._kernels = self._version or account.version, self._kernels or account.kernels
        self.attempts.append(Attempt(number=self.attempt_number, log=self._kept(log), reused=baseline.origin))

    def share_clips(self, baseline: Baseline, samples: Iterable[Sample]) -> None:
        for clip in (str(sample.detail["clip"]) for sample in samples if "clip" in sample.detail):
            share(baseline.artifacts / clip, self._workplace.artifacts / clip)

    def supersede(self) -> None:
        self.failure = None
        self.attempts = [attempt.model_copy(update={"superseded": True}) for attempt in self.attempts]

    def serve(self, ask: Callable[[Client], Failure | None]) -> None:
        self._attempt(lambda running, start: self._serve(running, start, ask))

    def probe(self, probe: Probe) -> None:
        self._attempt(lambda running, _: self._probe(running, probe))

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Start now, to be questioned later. A fault shows when the arm's turn comes."""
        start = self._begin()
        with start.stack:
            with suppress(Inconclusive):
                client, ended = (
                    start.stack.enter_context(self._client(self._launch(start))),
                    threading.Event(),
                )
                watch = threading.Thread(target=_time_the_start, args=[start, client, ended], daemon=True)
                watch.start()
                start.stack.callback(watch.join)
                start.stack.callback(ended.set)
            yield

    def fail(self, failure: Failure) -> None:
        """For answers that were judged only after their server had stopped."""
        self.failure = failure
        found = {"failure": failure.kind, "diagnosis": failure.diagnosis}
        self.attempts[-1] = self.attempts[-1].model_copy(update=found)

    def account(self, failing: Failure | None = None) -> Account:
        """As it would stand if twinrun were stopped now. `failing` is what the start under way has shown."""
        attempts, events = self.attempts, self._events
        if (start := self._start) and start.running:
            attempts = [*attempts, self._ended(start, failing, None).model_copy(update={"interrupted": True})]
            with suppress(NodeFault):
                events = [*events, *start.running.events()]
        return Account(
            attempts=attempts,
            failure=None if self._start else self.failure,
            start_s=self.start_s,
            events=events,
            version=self._version,
            kernels=self._kernels,
            gpus=self._gpus,
        )

    def restore(self, entry: Entry) -> None:
        account = entry.step.account
        self.attempts, self.failure, self.start_s = list(account.attempts), account.failure, account.start_s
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

    def _attempt(self, work: Callable[[Running, _Start], Failure | None]) -> None:
        start = self._start or self._begin()
        self.start_s = exit_code = shown = None
        try:
            with self._stopwatch("stopping"), start.stack:
                running = start.running or self._launch(start)
                try:
                    with self._stopwatch("asking"):
                        self.failure = shown = work(running, start)
                    exit_code = running.exit_code()
                    if not (self.failure and self.failure.diagnosis.cause == "infrastructure"):
                        self._prove(running)
                finally:
                    self._take_account(running)
        except NodeFault as error:
            # A fault while clearing up must not excuse what the arm had already done.
            if not (shown and (shown.diagnosis.cause == "code" or shown.kind in BREAKDOWNS)):
                self.failure = self._failed(Diagnosis(cause="infrastructure", line=str(error)))
        except Inconclusive as error:
            self.failure = self._failed(Diagnosis(cause="config", line=str(error)))
            raise
        finally:
            self._start = None
            self._record(self._ended(start, self.failure, exit_code))

    def _begin(self) -> _Start:
        with self._stopwatch("waiting"):
            self._gpus = list(self._allotment.gpus(self.role))
        self._start = _Start(self._log_name, time.monotonic(), ExitStack())
        return self._start

    @property
    def _log_name(self) -> str:
        return f"{self._target.plan.target.name}/{self.role}-{self.attempt_number}.log"

    def _kept(self, log: str) -> str | None:
        return log if (self._workplace.artifacts / log).exists() else None

    def _launch(self, start: _Start) -> Running:
        prepared, probe, log = self._prepared, self._target.probe, self._workplace.artifacts / start.log
        log.parent.mkdir(parents=True, exist_ok=True)
        make_way(log)
        named = server_args.served_name(prepared.plan.args)
        launch = Launch(
            build=prepared.build,
            log=log,
            checkpoint=prepared.checkpoint.folder if prepared.checkpoint else None,
            args=[*prepared.plan.args, *([] if named else ["--served-model-name", prepared.served_name])],
            env=prepared.plan.env,
            gpus=self._gpus,
            probe=probe.script if probe else None,
            watch=proof.watch_list(self._target.changes, patched=self.role == "after"),
            passed_on=variables.passed_on(self._workplace.pass_env),
            start_timeout=self._workplace.start_timeout,
            companions=prepared.companion_folders,
        )
        with self._stopwatch("waiting"):
            self._runtime.wait_until_freed(launch.gpus)
        if self._runtime.starts_servers:
            self._progress.say(f"{self.label}: starting {launch.build.name}")
        with self._stopwatch("starting"):
            start.running = start.stack.enter_context(self._runtime.start(launch))
        return start.running

    def _serve(
        self, running: Running, start: _Start, ask: Callable[[Client], Failure | None]
    ) -> Failure | None:
        with self._client(running) as client:
            with self._stopwatch("starting"):
                if self._runtime.starts_servers and not self._wait(running, client.healthy):
                    return self._failed(self._why_it_ended(running))
                self._prove(running)
                failure = self._complete_once(client)
            if failure is None:
                self.start_s = start.ready_s or time.monotonic() - start.began
                failure = ask(client)
            if failure and failure.kind == "failed_requests":
                return self._behind_failed_requests(running, client, failure)
            return failure if running.exit_code() is None else self._failed(self._why_it_ended(running))

    def _client(self, running: Running) -> Client:
        return Client(
            running.url,
            api_key=running.api_key,
            model=self._prepared.served_name,
            timeout=self._workplace.request_timeout,
            alive=lambda: running.exit_code() is None,
        )

    def _complete_once(self, client: Client) -> Failure | None:
        """A server can be healthy and still die of its first request."""
        # Whisper and text-to-speech models complete no prompt.
        if not (specs := [spec for spec in self._target.plan.target.suites if spec.name not in AUDIO_SUITES]):
            return None
        loads = Loads(SuiteSpec(name="loads", chat=all(spec.chat for spec in specs)))
        counted = client.for_pass(1)
        failure = loads.failure(list(loads.ask(counted, loads.questions)))
        # Whether an arm that answers with errors is worse than the other takes more tries to tell.
        return None if failure and failure.kind == "failed_requests" and counted.server_errors else failure

    def _probe(self, running: Running, probe: Probe) -> Failure | None:
        self._wait(running, lambda: False)
        if running.exit_code() != 0:
            return self._failed(self._why_it_ended(running), "crashed")
        sample, failure = probe.sample(running.log())
        self.probed = [sample]
        return failure

    def _wait(self, running: Running, ready: Callable[[], bool], seconds: float | None = None) -> bool:
        """False if the arm ends, or the time does, before it is ready."""
        deadline = time.monotonic() + (seconds or self._workplace.start_timeout)
        while running.exit_code() is None and time.monotonic() < deadline:
            self._workplace.heed()
            if ready():
                return True
            time.sleep(_POLL_S)
        return False

    def _behind_failed_requests(self, running: Running, client: Client, failure: Failure) -> Failure:
        # A server of somebody else's that is silent altogether may just be out of reach.
        if client.hung and (self._runtime.starts_servers or client.healthy()):
            line = f"The server answered nothing for {self._workplace.request_timeout:g} s"
            hint = "Look for a deadlock. If it is only slow, raise TWINRUN_REQUEST_TIMEOUT."
            hung = Diagnosis(cause="unknown", line=line, hint=hint, signature=HUNG)
            failure = Failure(kind=failure.kind, diagnosis=hung)
        if not self._runtime.starts_servers:
            return failure
        if not self._wait(running, client.healthy, _DYING_S) and running.exit_code() is not None:
            return self._failed(self._why_it_ended(running))
        found = diagnose(running.log())
        # vLLM logs a traceback even for a request that it rightly refuses.
        if found.cause == "code" and "HTTP 4" not in (failure.diagnosis.line or ""):
            return self._failed(found)
        return (
            failure
            if found.cause in ("none", "unknown", "code")
            else Failure(kind=failure.kind, diagnosis=found)
        )

    def _why_it_ended(self, running: Running) -> Diagnosis:
        return why_it_ended(running.exit_code(), running.log(), self._workplace.start_timeout)

    def _failed(self, diagnosis: Diagnosis, kind: FailureKind | None = None) -> Failure:
        return Failure(
            kind=kind or ("did_not_start" if self.start_s is None else "crashed"), diagnosis=diagnosis
        )

    def _prove(self, running: Running) -> None:
        proof.check_files(self._prepared.build, self._target.changes, running.events())

    def _take_account(self, running: Running) -> None:
        facts = server_facts(running.log())
        self._version, self._kernels = self._version or facts.version, facts.kernels or self._kernels
        self._events += running.events()

    def _record(self, attempt: Attempt) -> None:
        last = self.attempts[-1] if self.attempts else None
        # Another turn of a server that stayed up is no new start.
        if self.failure or self._runtime.starts_servers or last is None or last.failure or last.interrupted:
            self.attempts.append(attempt)

    def _ended(self, start: _Start, failure: Failure | None, exit_code: int | None) -> Attempt:
        return Attempt(
            number=self.attempt_number,
            failure=failure.kind if failure else None,
            diagnosis=failure.diagnosis if failure else None,
            exit_code=exit_code,
            log=self._kept(start.log),
            start_s=self.start_s and round(self.start_s, 2),
            duration_s=round(time.monotonic() - start.began, 2),
        )


def _time_the_start(start: _Start, client: Client, ended: threading.Event) -> None:
    with suppress(Inconclusive):
        while not ended.wait(_POLL_S):
            if client.healthy():
                start.ready_s = time.monotonic() - start.began
                return
