"""Both arms add the same pairs of numbers."""

import json
import random
import re
from collections.abc import Generator, Mapping, Sequence

from pydantic import Field, JsonValue

from twinrun import suites
from twinrun.suites import Client, Failure, Metric, Sample, SuiteContext


class SumsSpec(suites.ScoredSpec):
    limit: int = Field(200, ge=1, le=10_000)
    """How many sums to ask."""
    digits: int = Field(3, ge=3, le=20)
    """The length of each number."""


class Sums:
    name = "sums"
    metrics = (Metric(name="right", primary=True),)
    spare_questions = ()

    def __init__(self, spec: SumsSpec, context: SuiteContext) -> None:
        self.spec, self.context = spec, context
        chance, least = random.Random(0), 10 ** (spec.digits - 1)
        pairs = ((chance.randrange(least, 10 * least) for _ in "ab") for _ in range(spec.limit))
        self.questions = list(dict.fromkeys(f"{a} + {b}" for a, b in pairs))
        self.protocol = {"questions": len(self.questions), "digits": spec.digits}

    def ask(self, client: Client, questions: Sequence[str]) -> Generator[Sample]:
        return suites.concurrently(lambda each: self.put(client, each), questions, self.spec.concurrency)

    def put(self, client: Client, question: str) -> Sample:
        asked = Sample(suite=self.name, question=question, prompt=f"Question: What is {question}?\nAnswer:")
        settings = {"max_tokens": 96, "temperature": 0, "stop": ["Question:"]}
        try:
            reply = client.complete(asked.prompt, **settings)
        except suites.RequestFailed as failure:
            return suites.unanswered(asked, failure)
        total = str(sum(map(int, question.split("+"))))
        right = re.findall(r"\d+", (reply.text or "").replace(",", ""))[-1:] == [total]
        # A wrong answer keeps its request, so that a reader can send it again.
        request = json.dumps({"prompt": asked.prompt, **settings}).encode()
        artifacts = {} if right else {"request": self.context.keep(request, ".json")}
        symptoms = suites.symptoms(reply, right=right, parsed=True, target=total)
        detail = {"target": total, "symptoms": symptoms}
        return reply.answering(asked, scores={"right": float(right)}, detail=detail, artifacts=artifacts)

    def failure(self, samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> Failure | None:
        return suites.collapsed(samples, baseline, chat=False)

    def describe(self, before: Sequence[Sample], after: Sequence[Sample]) -> Mapping[str, JsonValue]:
        return {}


PLUGIN = suites.SuitePlugin(summary="Sums of two numbers.", options=SumsSpec, build=Sums)
