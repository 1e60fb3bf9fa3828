"""Find each target a node that can serve it, and another when that one fails."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from twinrun.errors import Inconclusive, NodeFault, NodeUnfit, Unreachable
from twinrun.records.gpus import Gpu
from twinrun.records.results import TargetResult
from twinrun.runs.allocation import allocated
from twinrun.runs.events import Events, Waiting
from twinrun.runs.plan import Plan, TargetPlan
from twinrun.runs.preparation import Prepared, Preparer, Unprepared, gpus_at_hand, gpus_wanted, place
from twinrun.runs.runner import Runner, not_run
from twinrun.runs.workplace import Allotment, Progress, Workplace
from twinrun.runtimes import registry, sweeping
from twinrun.runtimes.base import Runtime, Scheduler
from twinrun.runtimes.provider import AnyProvider
from twinrun_service.execution.heartbeat import Heartbeat
from twinrun_service.execution.seats import Seat
from twinrun_service.settings import Settings
from twinrun_service.store.claims import Claim
from twinrun_service.store.fleet import Fleet

_POLL_S = 0.5


class Placement:
    def __init__(
        self,
        plan: Plan,
        claim: Claim,
        presence: Heartbeat,
        settings: Settings,
        workplace: Workplace,
        progress: Progress,
    ) -> None:
        self._plan, self._claim, self._heartbeat = plan, claim, presence
        self._workplace, self._progress, self._side_by_side = workplace, progress, settings.side_by_side
        self._nodes = settings.providers(registry.FOR_URLS if plan.uses_endpoints else None)
        self._queued, self._fleet = claim.job("order") is not None, Fleet(claim.engine)
        self._stack = ExitStack()
        self._runtimes: dict[str, Runtime] = {}
        self._preparers: dict[str, Preparer] = {}
        self._gpus: dict[str, list[Gpu]] = {}
        self._prepared: dict[tuple[str, str], Prepared] = {}
        self._failures: dict[str, dict[str, Inconclusive]] = defaultdict(dict)

    def close(self) -> None:
        self._stack.close()

    def prepare(self, target: TargetPlan) -> Prepared | Unprepared:
        """Bad input in any target stops the run. Any other trouble stops only its own target."""
        try:
            return self._best_seat(target)[1]
        except Inconclusive as error:
            return Unprepared(target, error)

    def run(self, runner: Runner, target: TargetPlan) -> TargetResult:
        failures, last = self._failures[target.target.name], None
        while True:
            with ExitStack() as held:
                try:
                    seat, prepared, allotment = self._take_room(runner, target, held)
                except Inconclusive as error:
                    return last or not_run(Unprepared(target, error))
                last = runner.run(prepared, seat.runtime, allotment)
            if not seat.runtime.starts_servers:
                return last
            moves = [
                f"The node {name} failed, so the target moved: {error}"
                for name, error in failures.items()
                if not isinstance(error, NodeUnfit)
            ]
            last = last.model_copy(update={"node": seat.node.name, "notes": [*last.notes, *moves]})
            if (fault := _node_fault(last)) is None:
                return last
            self._failed(target, seat.node, fault)

    def _take_room(
        self, runner: Runner, target: TargetPlan, held: ExitStack
    ) -> tuple[Seat, Prepared, Allotment]:
        """The GPUs are the target's until `held` is closed."""
        while True:
            with self._workplace.stopwatch("waiting"):
                seat, prepared = self._wait_for_a_seat(target)
            if not isinstance(seat.runtime, Scheduler):
                held.callback(self._give_back, seat)
                if self._side_by_side and not runner.reuses_an_arm(seat.seated(prepared)):
                    seat.widen(prepared)
                return seat, seat.seated(prepared), seat
            self._claim.note(waiting_for=None, node=seat.node.name)
            held.callback(_sweep_if_it_answers, seat)
            try:
                asking = allocated(seat.runtime, seat.node.name, prepared, self._workplace, self._progress)
                allocation = held.enter_context(asking)
                return seat, allocation.prepared, allocation
            except NodeFault as error:
                self._failed(target, seat.node, error)

    def _give_back(self, seat: Seat) -> None:
        seat.give_back()
        self._workplace.stopwatch.gpu_s += seat.gpu_s

    def _wait_for_a_seat(self, target: TargetPlan) -> tuple[Seat, Prepared]:
        """A scheduler has a queue of its own, so nothing is leased there."""
        line = None
        while True:
            seat, prepared = self._best_seat(target)
            try:
                if line is None and not self._queued:
                    # No worker may be there to clear up after a killed run, and one on a CPU leaves no lease.
                    sweeping.clear(self._fleet, seat.node)
                if isinstance(seat.runtime, Scheduler) or seat.take():
                    return seat, prepared
            except NodeFault as error:
                self._failed(target, seat.node, error)
                continue
            if line != seat.line:
                line = seat.line
                self._claim.note(waiting_for=line)
                waiting = Waiting(f"{target.target.name}: waiting for room on {seat.node.label}")
                Events.of(self._progress).emit(waiting)
            self._pause()

    def _pause(self) -> None:
        self._workplace.heed()
        time.sleep(_POLL_S)
        if not self._queued:
            # With no worker running, nobody else would notice that a `twinrun run` was killed.
            self._heartbeat.drop_the_absent()

    def _best_seat(self, target: TargetPlan) -> tuple[Seat, Prepared]:
        with self._workplace.stopwatch("preparing"):
            return self._prepare_best_seat(target)

    def _prepare_best_seat(self, target: TargetPlan) -> tuple[Seat, Prepared]:
        name = target.target.name
        while seats := self._seats(target):
            seat = seats[0]
            try:
                if (name, seat.node.name) not in self._prepared:
                    self._prepared[name, seat.node.name] = self._preparers[seat.node.name].target(target)
                return seat, self._prepared[name, seat.node.name]
            except (NodeFault, Unreachable) as error:
                self._failed(target, seat.node, error)
        failures = self._failures[name]
        if len(failures) == 1:
            raise next(iter(failures.values()))
        raise NodeFault("\n".join(["No node can serve it.", *(f"{n}: {e}" for n, e in failures.items())]))

    def _seats(self, target: TargetPlan) -> list[Seat]:
        """The best first: where the run was before an interruption, then where there is room."""
        states = {state.name: state for state in self._fleet.states([node.name for node in self._nodes])}
        seats = self._seats_on([node for node in self._nodes if not states[node.name].set_aside], target)
        if not any(seat.present or gpus_wanted(target) == 0 for seat in seats):
            seats = self._seats_on(self._nodes, target)
        # A target that may use a GPU is not sent to a node that has none while another has.
        seats = [seat for seat in seats if seat.present] or seats
        begun_on = self._claim.job("node")

        def rank(seat: Seat) -> tuple[bool, bool, bool, int]:
            state = states[seat.node.name]
            return state.set_aside, state.name != begun_on, not seat.has_room(), len(state.leases)

        return sorted(seats, key=rank)

    def _seats_on(self, nodes: Sequence[AnyProvider], target: TargetPlan) -> list[Seat]:
        seats = []
        for node in nodes:
            if node.name in self._failures[target.target.name]:
                continue
            try:
                present = [] if gpus_wanted(target) == 0 else self._gpus_of(node, target)
                place(target, present)
            except NodeFault as error:
                self._failed(target, node, error)
                continue
            seats.append(
                Seat(self._claim, node, self._runtime(node), target, present, self._queued, self._pause)
            )
        return seats

    def _gpus_of(self, node: AnyProvider, target: TargetPlan) -> list[Gpu]:
        if isinstance(runtime := self._runtime(node), Scheduler):
            return gpus_at_hand(target, runtime)
        if node.name not in self._gpus:
            self._gpus[node.name] = runtime.gpus()
        return self._gpus[node.name]

    def _runtime(self, node: AnyProvider) -> Runtime:
        if node.name not in self._runtimes:
            runtime = node.open(self._workplace.run_id, self._claim.owner, self._progress.say)
            self._runtimes[node.name] = self._stack.enter_context(closing(runtime))
            self._preparers[node.name] = Preparer(self._plan, runtime, self._workplace, self._progress.say)
        return self._runtimes[node.name]

    def _failed(self, target: TargetPlan, node: AnyProvider, error: Inconclusive) -> None:
        self._failures[target.target.name][node.name] = error
        if isinstance(error, NodeFault) and not isinstance(error, NodeUnfit):
            # A run that is cancelled or has passed on loses its servers, which is no node's fault.
            if self._claim.job("run_id"):
                self._claim.check()
            self._fleet.set_aside(node.name, str(error))


def _sweep_if_it_answers(seat: Seat) -> None:
    with suppress(NodeFault):
        seat.sweep()


def _node_fault(result: TargetResult) -> NodeFault | None:
    """None if the patched arm also failed by itself, which a fresh start elsewhere would hide."""
    if any(a.diagnosis and a.diagnosis.cause != "infrastructure" for a in result.arms.after.attempts):
        return None
    for arm in (result.arms.before, result.arms.after):
        if arm.diagnosis and arm.diagnosis.cause == "infrastructure":
            return NodeFault(arm.diagnosis.line)
    return None
