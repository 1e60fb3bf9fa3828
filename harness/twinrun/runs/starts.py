"""One start of an arm: launch it, wait for it, hand it to its questions, and find out how it ended."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from twinrun import server_args
from twinrun.diagnosis import diagnose
from twinrun.errors import Inconclusive, NodeFault
from twinrun.files.artifacts import make_way
from twinrun.records.failures import BREAKDOWNS, HUNG, STALLED, Diagnosis, Failure, FailureKind
from twinrun.records.gpus import Gpu
from twinrun.records.results import Role
from twinrun.records.samples import Sample
from twinrun.records.specs import kind_of
from twinrun.runs import warmth
from twinrun.runs.ahead import Ahead
from twinrun.runs.allocation import wait_in_queue
from twinrun.runs.baselines import shelf_name
from twinrun.runs.endings import why_it_ended
from twinrun.runs.events import Events
from twinrun.runs.preparation import Prepared
from twinrun.runs.workplace import Progress, Workplace
from twinrun.runtimes import gates, proof, variables
from twinrun.runtimes.base import Launch, Running, Runtime, Scheduled, Shelf
from twinrun.suites import Script, completion
from twinrun.suites.base import ScoredLater
from twinrun.suites.client import Client
from twinrun.suites.inside import Inside

_POLL_S = 0.25
# vLLM's front end outlives its dead engine by a few seconds.
_DYING_S = 20
# vLLM's own limit on a start would count the time at the gate.
_AT_THE_GATE_S = 7 * 24 * 3600


def may_overlap(target: Prepared, workplace: Workplace) -> bool:
    """Whether after may do its imports while stock is asked, on the GPUs that they share."""
    before, after = target.arms["before"], target.arms["after"]
    # Scoring gives the GPUs back, and with them whatever runs there.
    pauses = target.probe or any(isinstance(suite, ScoredLater) for suite in target.suites)
    # Only stock can show that this vLLM stops at a gate, and an omni server has stages that may not.
    alike = before.plan.image == after.plan.image and not server_args.is_omni(after.plan.args)
    return workplace.starts_early and bool(before.gpus) and alike and not pauses


class Start:
    def __init__(
        self,
        role: Role,
        target: Prepared,
        runtime: Runtime,
        gpus: Sequence[Gpu],
        log: str,
        workplace: Workplace,
        progress: Progress,
        bare: bool = False,
    ) -> None:
        """A `bare` start goes without the suites' own code."""
        self._bare = bare
        self.log, self.gpus, self.began = log, list(gpus), time.monotonic()
        self.running: Running | None = None
        self.failure: Failure | None = None
        self.exit_code: int | None = None
        self.start_s: float | None = None
        """None until it has answered a first request."""
        self.probed: list[Sample] = []
        self._role, self._target, self._runtime, self._workplace = role, target, runtime, workplace
        self._arm, self._label = target.arms[role], f"{target.plan.target.name}, {role}"
        self._events, self._stopwatch, self._stack = Events.of(progress), workplace.stopwatch, ExitStack()
        self._ready_s: float | None = None
        self._gated = False
        self.ahead: Ahead | None = None
        """Set for a start that can be asked before its turn."""

    @property
    def passed_a_gate(self) -> bool:
        return self._has_a_gate and bool(self.running and gates.would_hold(self.running))

    @property
    def _has_a_gate(self) -> bool:
        return self._gated or (self._role == "before" and may_overlap(self._target, self._workplace))

    @contextmanager
    def early(self, *, gated: bool = False) -> Iterator[None]:
        """Launch now, to be questioned later. A fault shows when the arm's turn comes.

        A `gated` start goes only as far as it can while another arm has its GPUs.
        """
        self._gated = gated
        with self._stack:
            with suppress(Inconclusive):
                client, ended = self._stack.enter_context(self._client(self._launch())), threading.Event()
                watch = threading.Thread(target=self._time_the_start, args=[client, ended], daemon=True)
                watch.start()
                self._stack.callback(watch.join)
                self._stack.callback(ended.set)
                if not gated:
                    self.ahead = Ahead(client)
                    self._stack.callback(self.ahead.drop)
            yield

    def run(self, work: Callable[[Running], Failure | None], take_account: Callable[[Running], None]) -> None:
        """When this returns or raises, the server has stopped and `failure` is final."""
        try:
            with self._stopwatch("stopping"), self._stack:
                if self._gated:
                    self._open_the_gate()
                running = self.running or self._launch()
                try:
                    self._leave_the_queue(running)
                    with self._stopwatch("asking"):
                        self.failure = work(running)
                    self.exit_code = running.exit_code()
                    if not (self.failure and self.failure.diagnosis.cause == "infrastructure"):
                        self._prove(running)
                finally:
                    take_account(running)
        except NodeFault as error:
            # A fault while clearing up must not excuse what the arm had already done.
            shown = self.failure
            if not (shown and (shown.diagnosis.cause == "code" or shown.kind in BREAKDOWNS)):
                self.failure = self._failed(Diagnosis(cause="infrastructure", line=str(error)))
        except Inconclusive as error:
            self.failure = self._failed(Diagnosis(cause="config", line=str(error)))
            raise

    def serve(
        self,
        ask: Callable[[Client], Failure | None],
        running: Running,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Failure | None:
        """`meanwhile` is called again and again while the server starts, and once more when it has."""

        def ready() -> bool:
            healthy = client.healthy()
            meanwhile()
            return healthy

        with self.ahead.client if self.ahead else self._client(running) as client:
            with self._stopwatch("starting"):
                if self._runtime.starts_servers and not self._wait(running, ready):
                    return self._failed(self._why_it_ended(running))
                self._prove(running)
                failure = self._complete_once(client)
            if failure is None:
                self.start_s = self._ready_s or time.monotonic() - self.began
                failure = ask(client)
            if failure and failure.kind == "failed_requests":
                return self._behind_failed_requests(running, client, failure)
            return failure if running.exit_code() is None else self._failed(self._why_it_ended(running))

    def probe(self, probe: Script, running: Running) -> Failure | None:
        self._wait(running, lambda: False)
        if running.exit_code() != 0:
            return self._failed(self._why_it_ended(running), "crashed")
        sample, failure = probe.sample(running.log())
        self.probed = [sample]
        return failure

    def _launch(self) -> Running:
        arm, probe, log = self._arm, self._target.probe, self._workplace.artifacts / self.log
        log.parent.mkdir(parents=True, exist_ok=True)
        make_way(log)
        named = server_args.served_name(arm.plan.args)
        bringing = [suite for suite in self._target.suites if isinstance(suite, Inside) and not self._bare]
        overlap = gates.files(closed=self._gated) if self._has_a_gate else {}
        if self.gpus and self._workplace.starts_early and not (self._bare or probe):
            overlap |= gates.head_start()
        shelved = {path: code for suite in bringing for path, code in suite.inside.items()}
        shelved |= {} if self._bare else warmth.files(self._target, self._role)
        launch = Launch(
            build=arm.build,
            log=log,
            checkpoint=arm.checkpoint.folder if arm.checkpoint else None,
            args=[*arm.plan.args, *([] if named else ["--served-model-name", arm.served_name])],
            env=arm.plan.env,
            gpus=self.gpus,
            probe=probe.script if probe else None,
            watch={change.path: list[str]() for change in arm.carried}
            | proof.watch_list(self._target.changes, patched=self._role == "after"),
            passed_on=variables.passed_on(self._workplace.pass_env),
            start_timeout=_AT_THE_GATE_S if self._gated else self._workplace.start_timeout,
            companions=arm.companion_folders,
            inside=overlap | shelved,
            shelf=Shelf(shelf_name(self._target), writable=self._role == "before")
            if bringing or shelved
            else None,
        )
        if not self._gated:
            self._wait_for_memory()
        if self._runtime.starts_servers:
            self._events.say(f"{self._label}: starting {launch.build.name}")
        self._workplace.heed()
        with self._stopwatch("starting"):
            self.running = self._stack.enter_context(self._runtime.start(launch))
        return self.running

    def _wait_for_memory(self) -> None:
        """The size of the KV cache follows from what is free, unless the arguments give it."""
        if not server_args.fixes_kv_cache(self._arm.plan.args):
            with self._stopwatch("waiting"):
                self._runtime.wait_until_freed(self.gpus)

    def _open_the_gate(self) -> None:
        """A start that did not wait there quietly is made anew, since stock was in its way."""
        self._gated = False
        with suppress(NodeFault):
            if self.running and self.running.exit_code() is None and self._ready_s is None:
                self._wait_for_memory()
                self.began = time.monotonic()
                return gates.open_gate(self.running)
        self._stack.close()
        self.running, self._ready_s, self.began = None, None, time.monotonic()
        return None

    def _leave_the_queue(self, running: Running) -> None:
        if not isinstance(running, Scheduled):
            return

        def why() -> str | None:
            if (reason := running.waiting_for()) is not None and running.exit_code() is not None:
                raise NodeFault(f"The start ended while it was waiting for {reason}.")
            return reason

        with self._stopwatch("waiting"):
            if wait_in_queue(why, self._label, self._workplace, self._events):
                self.began = time.monotonic()
        had, self.gpus = self.gpus, list(running.granted())
        # The other arm's answers, and the keys under which answers are reused, are those of the first.
        if _kinds(self.gpus) != _kinds(had):
            raise NodeFault(f"The start got {_kinds(self.gpus)}, where the target had {_kinds(had)}.")

    def _time_the_start(self, client: Client, ended: threading.Event) -> None:
        with suppress(Inconclusive):
            while not ended.wait(_POLL_S):
                if client.healthy():
                    self._ready_s = time.monotonic() - self.began
                    return

    def _client(self, running: Running) -> Client:
        return Client(
            running.url,
            api_key=running.api_key,
            model=self._arm.served_name,
            timeout=self._workplace.request_timeout,
            alive=lambda: running.exit_code() is None,
        )

    def _complete_once(self, client: Client) -> Failure | None:
        """A server can be healthy and still die of its first request."""
        if not (specs := [spec for spec in self._target.plan.target.suites if kind_of(spec.name).completes]):
            return None
        counted = client.for_pass(1)
        failure = completion.failure([completion.ask(counted, chat=all(spec.chat for spec in specs))])
        # Whether an arm that answers with errors is worse than the other takes more tries to tell.
        return None if failure and failure.kind == "failed_requests" and counted.server_errors else failure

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
        if (client.hung or client.stalled) and (self._runtime.starts_servers or client.healthy()):
            seconds = f"{self._workplace.request_timeout:g} s"
            line = f"The server answered nothing for {seconds}" if client.hung else failure.diagnosis.line
            hint = "Look for a deadlock. If it is only slow, raise TWINRUN_REQUEST_TIMEOUT."
            hung = Diagnosis(
                cause="unknown", line=line, hint=hint, signature=HUNG if client.hung else STALLED
            )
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
        proof.check_files(self._arm.build, [*self._target.changes, *self._arm.carried], running.events())


def _kinds(gpus: Sequence[Gpu]) -> str:
    kinds = (f"{gpu.name} ({gpu.memory_mib or 'shared'} MiB, driver {gpu.driver})" for gpu in gpus)
    return ", ".join(sorted(kinds)) or "no GPU"
