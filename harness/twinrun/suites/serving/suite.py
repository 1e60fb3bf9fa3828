"""The suite `serving`. It gives no score, and fails an arm only if its server is gone."""

import copy
import hashlib
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Self

from pydantic import JsonValue

from twinrun.files.text import typed_path
from twinrun.records.deltas import Acceptance, Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.suites.asking import concurrently
from twinrun.suites.checking import Checked
from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.serving import chat, drafts, findings, images, own, recall, sampling, streams
from twinrun.suites.serving.cases import Case, Check, NotOffered, Server, Try
from twinrun.suites.serving.options import CheckName, ServingSpec
from twinrun.suites.serving.outcomes import Outcome
from twinrun.suites.serving.rules import RULES

_CHECKS: dict[CheckName, Check] = {
    "chat": chat.CHAT,
    "tools": chat.TOOLS,
    "structured": chat.STRUCTURED,
    "streams": streams.STREAMS,
    "sampling": sampling.SAMPLING,
    "images": images.IMAGES,
    "side_by_side": recall.SIDE_BY_SIDE,
    "prefix_cache": recall.PREFIX_CACHE,
    "speculative": drafts.SPECULATIVE,
    "long_context": recall.LONG_CONTEXT,
}
_MOST_TRIES = 3


class Serving:
    name = "serving"
    metrics: Sequence[Metric] = ()
    spare_questions: Sequence[str] = ()

    def __init__(self, spec: ServingSpec, *, by_default: bool = False) -> None:
        self.spec, self._by_default, self._accepted = spec, by_default, Acceptance()
        protocol: dict[str, JsonValue] = {"checks": [*spec.chosen], "max_tokens": spec.context_tokens}
        self._checks: dict[str, Check] = {}
        if spec.cases:
            text, self._checks["cases"] = own.read(typed_path(spec.cases))
            protocol |= {"source": spec.cases, "sha256": hashlib.sha256(text.encode()).hexdigest()}
        self._checks |= {name: _CHECKS[name] for name in spec.chosen}
        self._cases = {
            f"{name}/{case.name or index}": case
            for name, check in self._checks.items()
            for index, case in enumerate(check.cases)
        }
        self.questions, self.protocol = list(self._cases), protocol
        self._deadly: set[str] = set()
        """The checks of which stock has died. If nobody asked for them, its next start goes without."""

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        server, arm = Server(client, self.spec.context_tokens), client.arm
        stock = arm is not None and arm.role == "before"
        skipped = set(self._deadly) if stock else findings.skipped(arm.stock if arm else ())
        for name, asked in groupby(questions, findings.check_of):
            if name in skipped:
                yield from (self._sample(question, Outcome(skipped=True)) for question in asked)
                continue
            at_once = 1 if self._checks[name].one_at_a_time else self.spec.concurrency
            with closing(concurrently(partial(self._put, server), asked, at_once)) as samples:
                for sample in samples:
                    if sample.error and server.lost and stock and self._by_default:
                        self._deadly.add(findings.check_of(server.lost[0]))
                    yield sample

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        if (lost := next((sample for sample in samples if sample.error), None)) is None:
            return None
        line = f"The server was lost in the check {findings.check_of(lost.question)}: {lost.error}"
        return Failure(kind="failed_requests", diagnosis=Diagnosis(cause="unknown", line=line))

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        return findings.figures(before, after)

    def check(self, before: Sequence[Sample], after: Sequence[Sample], alpha: float, alike: bool) -> Checked:
        if not before:
            return Checked(suspicion=findings.suspicion(after))
        # A checkpoint that refuses what its parent takes has lost a part, such as its chat template.
        alike = alike or self._accepted.accepts_a_loss
        comparison = findings.Comparison(self.spec, self._checks, self._cases, before, after, alike)
        return comparison.checked(alpha, self._accepted)

    def between_checkpoints(self, accepted: Acceptance) -> Self:
        forgiving = copy.copy(self)
        forgiving._accepted = accepted
        return forgiving

    def _put(self, server: Server, question: str) -> Sample:
        case, client = self._cases[question], server.client
        if server.lost:
            return Sample(suite=self.name, question=question, error=server.lost[1])
        try:
            tries = _tries(case, server)
        except NotOffered:
            return self._sample(question, Outcome(held={"taken": [False]}))
        except RequestFailed as failure:
            if not failure.refused and (client.hung or not client.healthy()):
                server.lost = question, str(failure)
                return self._put(server, question)
            held = {"taken": [False]} if failure.refused else {"taken": [True], "answered": [False]}
            return self._sample(question, Outcome(held=held, finding=str(failure)))
        first, last = tries[0], tries[-1]
        held = {rule: [tried.held.get(rule, True) for tried in tries] for rule in first.held}
        outcome = Outcome(
            held={"taken": [True], "answered": [True], **held},
            gauges={name: list(reading) for name, reading in first.gauges.items()},
            where=first.where,
            room=server.room,
        )
        return last.said.reply.answering(self._sample(question, outcome), prompt=last.prompt)

    def _sample(self, question: str, outcome: Outcome) -> Sample:
        detail = outcome.model_dump(mode="json", exclude_defaults=True)
        scores = {"rules_kept": outcome.share_kept} if outcome.held else {}
        return Sample(suite=self.name, question=question, scores=scores, detail=detail)


def _tries(case: Case, server: Server) -> list[Try]:
    tries = [case.run(server)]
    while len(tries) < _MOST_TRIES and any(
        RULES[rule].repeated and not any(tried.held.get(rule, True) for tried in tries)
        for rule in tries[0].held
    ):
        tries.append(case.run(server))
    return tries
