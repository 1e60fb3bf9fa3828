"""The server lists its model and completes a prompt. What it says is not judged."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from twinrun.records.deltas import Metric
from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.records.targets import SuiteSpec
from twinrun.suites import collapse
from twinrun.suites.client import Client, Reply, RequestFailed

_PROMPT = "The capital of France is"
# More than one, so that decode runs as well as prefill.
_TOKENS = 8


@dataclass(frozen=True)
class Loads:
    spec: SuiteSpec
    name: str = "loads"
    metrics: Sequence[Metric] = ()
    questions: Sequence[str] = ("completes",)
    spare_questions: Sequence[str] = ()

    @property
    def protocol(self) -> Mapping[str, JsonValue]:
        return {"chat": self.spec.chat, "max_tokens": _TOKENS}

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        for question in questions:
            asked = Sample(suite=self.name, question=question, prompt=_PROMPT)
            try:
                reply = self._complete(client)
            except RequestFailed as failure:
                yield collapse.unanswered(asked, failure)
            else:
                said = {"answer": reply.text, "reasoning": reply.reasoning}
                yield asked.model_copy(update={**said, "finish_reason": reply.finish_reason})

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        error = next((sample.error for sample in samples if sample.error), None)
        if error is None:
            return None
        diagnosis = Diagnosis(cause="unknown", line=error)
        return collapse.non_finite(samples) or Failure(kind="failed_requests", diagnosis=diagnosis)

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        return {}

    def _complete(self, client: Client) -> Reply:
        listed = client.models()
        if client.model not in listed:
            raise RequestFailed(f"The server lists {', '.join(listed) or 'no model'}, not {client.model}")
        settings = {"max_tokens": _TOKENS, "temperature": 0, "ignore_eos": True}
        if self.spec.chat:
            return client.chat([{"role": "user", "content": _PROMPT}], **settings)
        return client.complete(_PROMPT, **settings)
