"""The least that a server of text can be asked: to list its model and complete one prompt."""

from collections.abc import Sequence

from twinrun.records.failures import Diagnosis, Failure
from twinrun.records.samples import Sample
from twinrun.suites import collapse
from twinrun.suites.client import Client, Reply, RequestFailed

_PROMPT = "The capital of France is"
# More than one, so that decode runs as well as prefill.
TOKENS = 8


def ask(client: Client, *, chat: bool, suite: str = "", question: str = "") -> Sample:
    asked = Sample(suite=suite, question=question, prompt=_PROMPT)
    try:
        return _complete(client, chat).answering(asked)
    except RequestFailed as failure:
        return collapse.unanswered(asked, failure)


def failure(samples: Sequence[Sample]) -> Failure | None:
    error = next((sample.error for sample in samples if sample.error), None)
    if error is None:
        return None
    diagnosis = Diagnosis(cause="unknown", line=error)
    return collapse.non_finite(samples) or Failure(kind="failed_requests", diagnosis=diagnosis)


def _complete(client: Client, chat: bool) -> Reply:
    listed = client.models()
    if client.model not in listed:
        raise RequestFailed(f"The server lists {', '.join(listed) or 'no model'}, not {client.model}")
    settings = {"max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
    if chat:
        return client.chat([{"role": "user", "content": _PROMPT}], **settings)
    return client.complete(_PROMPT, **settings)
