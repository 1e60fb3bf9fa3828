"""The server lists its model and completes a prompt. What it says is not judged."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from twinrun.records.deltas import Metric
from twinrun.records.failures import Failure
from twinrun.records.samples import Sample
from twinrun.records.specs import SuiteSpec
from twinrun.suites import completion
from twinrun.suites.client import Client
from twinrun.suites.plugin import SuitePlugin


class LoadsSpec(SuiteSpec):
    chat: bool = False
    """Ask by chat, not by completions."""


@dataclass(frozen=True)
class Loads:
    spec: SuiteSpec
    name: str = "loads"
    metrics: Sequence[Metric] = ()
    questions: Sequence[str] = ("completes",)
    spare_questions: Sequence[str] = ()

    @property
    def protocol(self) -> Mapping[str, JsonValue]:
        return {"chat": self.spec.chat, "max_tokens": completion.TOKENS}

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        for question in questions:
            yield completion.ask(client, chat=self.spec.chat, suite=self.name, question=question)

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        return completion.failure(samples)

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        return {}


PLUGIN = SuitePlugin(
    summary="Whether the server lists its model and completes a prompt. Gibberish passes.",
    options=LoadsSpec,
    build=lambda spec, context: Loads(spec),
)
