"""The suite `replay`. It gives no score, and fails an arm only if its server is gone."""

import hashlib
import json
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from twinrun.records.deltas import Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.numerics import not_checked
from twinrun.records.results import Role
from twinrun.records.samples import Sample
from twinrun.suites import problems
from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.inside import Dissection, Within, package
from twinrun.suites.replay import findings
from twinrun.suites.replay.driving import CannotReplay, Driver, Script
from twinrun.suites.replay.options import ReplaySpec
from twinrun.suites.replay.readings import QUESTION, Reading

_PROBLEMS = 40


class Replay:
    name = "replay"
    metrics: Sequence[Metric] = ()
    questions: Sequence[str] = (QUESTION,)
    spare_questions: Sequence[str] = ()

    def __init__(self, spec: ReplaySpec, longest: int) -> None:
        self.spec, cap = spec, spec.recording_mib << 20
        self.inside = package(Path(__file__).with_name("inside"), "twinrun_replay")
        text = "\n\n".join(f"{p['question']}\n{p['answer']}" for p in problems.splits()["test"][:_PROBLEMS])
        key = hashlib.sha256(json.dumps([text, longest, cap]).encode()).hexdigest()
        self._script = Script(text, longest, cap, key[:16])
        self.protocol: Mapping[str, JsonValue] = {
            "source": problems.SOURCE,
            "sha256": key,
            "max_tokens": longest,
        }

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        began, arm = time.monotonic(), client.arm
        if arm is None:
            reading = Reading(role="before", why_not="twinrun did not start these servers", impossible=True)
        else:
            # A view of its own, so that no failed try of the replay's counts against the arm.
            reading = self._read(client.for_pass(1), arm).model_copy(update={"shelf": arm.shelf})
        reading = reading.model_copy(update={"seconds": round(time.monotonic() - began, 1)})
        yield Sample(
            suite=self.name, question=QUESTION, detail=reading.model_dump(mode="json", exclude_defaults=True)
        )

    def _read(self, client: Client, arm: Within) -> Reading:
        ready, stock = [event for event in arm.events() if "ready" in event], Reading.of(arm.stock)
        unknown = None if ready or arm.bare else "the server has no model runner that replay knows"
        if obstacle := next((event["obstacle"] for event in ready if event["obstacle"]), unknown):
            return Reading(role=arm.role, why_not=obstacle, impossible=True)
        if arm.role == "reference" or (arm.role == "after" and (stock is None or not stock.recording)):
            return Reading(role=arm.role, why_not="stock has not been recorded")
        driver = Driver(self._script, client, arm, ready[0]["ready"] if ready else 0)
        try:
            if not arm.bare:
                return driver.compare(stock.recording) if stock and arm.role == "after" else driver.record()
            if arm.role == "after":
                # Stock has survived these shapes. Without the replay's code, a second death is after's own.
                driver.ask_plainly()
            return Reading(
                role=arm.role, why_not=f"{arm.role} failed in the replay, and was started without it"
            )
        except (CannotReplay, RequestFailed) as error:
            lost = client.hung or not client.healthy()
            why = f"in {arm.role}, {client.brief(error)}"
            return driver.compared.model_copy(update={"why_not": why, "server_lost": lost})

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        reading = Reading.of(samples)
        if reading is None or not reading.server_lost:
            return None
        return Failure(kind="failed_requests", diagnosis=Diagnosis(cause="unknown", line=reading.why_not))

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        stock, other = Reading.of(before), Reading.of(after)
        if not (stock and other and other.tensors):
            return {}
        differing = sum(bool(tensor.worst) for tensor in other.tensors.values())
        return {
            "tensors": {"compared": len(other.tensors), "differing": differing},
            "recording": {"mib": stock.recorded_bytes >> 20},
            "seconds": {"before": stock.seconds, "after": other.seconds},
        }

    def dissect(self, before: Sequence[Sample], after: Sequence[Sample]) -> Dissection:
        stock, other = Reading.of(before), Reading.of(after)
        if stock and stock.recording and other is None:
            return findings.awaiting(stock)
        if stock is None or other is None:
            return Dissection(not_checked(f"{'after' if stock else 'before'} did not get that far"))
        if not (_is(stock, "before", stock.shelf) and _is(other, "after", stock.shelf)):
            return Dissection(
                not_checked("the stored answers come from another pair of arms. `--fresh` asks anew")
            )
        return findings.dissect(stock, other)

    def fits(self, stored: Sequence[Sample], role: Role, shelf: str) -> bool:
        reading = Reading.of(stored)
        if reading is None or reading.impossible:
            return reading is not None
        return _is(reading, role, shelf) and not (reading.unrecorded or reading.why_not)


def _is(reading: Reading, role: Role, shelf: str) -> bool:
    return reading.impossible or (reading.role, reading.shelf) == (role, shelf)
