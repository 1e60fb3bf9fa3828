"""Start one arm, hand it to its questions, and keep an account of every start."""

import re
import time
from collections.abc import Callable

from twinrun import proof, server_args
from twinrun.client import Client
from twinrun.diagnosis import diagnose, server_facts
from twinrun.errors import Inconclusive, NodeFault
from twinrun.failures import START_TIMEOUT, Diagnosis, Failure, FailureKind
from twinrun.results import ArmResult, Attempt, Role
from twinrun.runs.preparation import Prepared
from twinrun.runs.workplace import Progress, Workplace
from twinrun.runtimes.base import Event, Launch, Running, Runtime
from twinrun.samples import Sample
from twinrun.suites.loads import Loads
from twinrun.suites.probe import Probe
from twinrun.targets import SuiteSpec

_POLL_S = 0.25
# vLLM's front end outlives its dead engine by a few seconds.
_DYING_S = 20
_KILLED = (128 + 9, 128 + 15)
_DYING = re.compile(r"failed to start|initialization failed|encountered a fatal error|EngineDeadError")


class Arm:
    def __init__(
        self, role: Role, target: Prepared, runtime: Runtime, workplace: Workplace, progress: Progress
    ) -> None:
        self.role = role
        self.attempts: list[Attempt] = []
        self.failure: Failure | None = None
        self.start_s: float | None = None
        self.probed: list[Sample] = []
        self._target, self._runtime, self._workplace, self._progress = target, runtime, workplace, progress
        self._prepared = target.arms[role]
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

    def serve(self, ask: Callable[[Client], Failure | None]) -> None:
        self._attempt(lambda running: self._serve(running, ask))

    def probe(self, probe: Probe) -> None:
        self._attempt(lambda running: self._probe(running, probe))

    def result(self) -> ArmResult:
        plan, build, checkpoint = self._prepared.plan, self._prepared.build, self._prepared.checkpoint
        return ArmResult(
            status="failed" if self.failure else "sound" if self.attempts else "not_run",
            image=build.name,
            image_digest=build.digest,
            base_digest=build.base_digest,
            commit=build.commit,
            model=plan.model,
            revision=checkpoint.revision if checkpoint else None,
            args=plan.args,
            env=server_args.without_secrets(plan.env),
            gpus=list(self._prepared.gpus),
            vllm_version=self._version,
            kernels=self._kernels,
            patched_files=proof.patched_files(self._target.changes, self._events),
            failure=self.failure.kind if self.failure else None,
            diagnosis=self.failure.diagnosis if self.failure else None,
            attempts=self.attempts,
        )

    def _attempt(self, work: Callable[[Running], Failure | None]) -> None:
        launch, began = self._launch(), time.monotonic()
        self.start_s = exit_code = None
        if self._runtime.starts_servers:
            self._progress.say(f"{self.label}: starting {launch.build.name}")
        try:
            self._runtime.wait_until_freed(launch.gpus)
            with self._runtime.start(launch) as running:
                try:
                    self.failure = work(running)
                    exit_code = running.exit_code()
                    if not (self.failure and self.failure.diagnosis.cause == "infrastructure"):
                        self._prove(running)
                finally:
                    self._take_account(running)
        except NodeFault as error:
            self.failure = self._failed(Diagnosis(cause="infrastructure", line=str(error)))
        except Inconclusive as error:
            self.failure = self._failed(Diagnosis(cause="config", line=str(error)))
            raise
        finally:
            log = str(launch.log.relative_to(self._workplace.artifacts)) if launch.log.exists() else None
            self._record(exit_code, log, time.monotonic() - began)

    def _launch(self) -> Launch:
        prepared, probe = self._prepared, self._target.probe
        log = (
            self._workplace.artifacts
            / self._target.plan.target.name
            / f"{self.role}-{self.attempt_number}.log"
        )
        log.parent.mkdir(parents=True, exist_ok=True)
        named = server_args.served_name(prepared.plan.args)
        return Launch(
            build=prepared.build,
            log=log,
            checkpoint=prepared.checkpoint.folder if prepared.checkpoint else None,
            args=[*prepared.plan.args, *([] if named else ["--served-model-name", prepared.served_name])],
            env=prepared.plan.env,
            gpus=prepared.gpus,
            probe=probe.script if probe else None,
            watch=proof.watch_list(self._target.changes),
        )

    def _serve(self, running: Running, ask: Callable[[Client], Failure | None]) -> Failure | None:
        began = time.monotonic()
        with Client(
            running.url,
            api_key=running.api_key,
            model=self._prepared.served_name,
            timeout=self._workplace.request_timeout,
            alive=lambda: running.exit_code() is None,
        ) as client:
            if self._runtime.starts_servers and not self._wait(running, client.healthy):
                return self._failed(self._why_it_ended(running))
            self._prove(running)
            failure = self._complete_once(client)
            if failure is None:
                self.start_s = time.monotonic() - began
                failure = ask(client)
            if failure and failure.kind == "failed_requests":
                return self._behind_failed_requests(running, client, failure)
            return failure if running.exit_code() is None else self._failed(self._why_it_ended(running))

    def _complete_once(self, client: Client) -> Failure | None:
        """A server can be healthy and still die of its first request."""
        chat = all(spec.chat for spec in self._target.plan.target.suites)
        loads = Loads(SuiteSpec(name="loads", chat=chat))
        return loads.failure(list(loads.ask(client, loads.questions)))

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
            if ready():
                return True
            time.sleep(_POLL_S)
        return False

    def _behind_failed_requests(self, running: Running, client: Client, failure: Failure) -> Failure:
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
        code, log = running.exit_code(), running.log()
        found = diagnose(log)
        # vLLM logs exceptions that it survives, and answers SIGTERM by shutting down in good order.
        if (code in _KILLED and not _DYING.search(log)) or (code == 0 and found.cause == "none"):
            return Diagnosis(
                cause="infrastructure",
                line=f"It was stopped from outside (exit code {code}).",
                hint="Look for the kernel's out-of-memory killer, or for somebody cleaning up the machine.",
            )
        if code is None and (found.cause in ("none", "unknown") or not _DYING.search(log)):
            return Diagnosis(
                cause="config",
                line=f"It was not ready within {self._workplace.start_timeout:g} s.",
                hint="If it was still loading or compiling, raise TWINRUN_START_TIMEOUT.",
                signature=START_TIMEOUT,
            )
        silent = Diagnosis(cause="unknown", line=f"It exited with code {code}, and its log names no cause.")
        return silent if found.cause == "none" else found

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

    def _record(self, exit_code: int | None, log: str | None, duration_s: float) -> None:
        if self.failure:
            self._progress.say(f"{self.label}: {self.failure.kind.replace('_', ' ')}")
        elif self.attempts and not (self._runtime.starts_servers or self.attempts[-1].failure):
            # Another turn of a server that stayed up is no new start.
            return
        self.attempts.append(
            Attempt(
                number=self.attempt_number,
                failure=self.failure.kind if self.failure else None,
                diagnosis=self.failure.diagnosis if self.failure else None,
                exit_code=exit_code,
                log=log,
                start_s=self.start_s and round(self.start_s, 2),
                duration_s=round(duration_s, 2),
            )
        )
