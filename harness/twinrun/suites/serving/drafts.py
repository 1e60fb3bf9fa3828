"""Speculative decoding. A broken draft changes no answer, and shows only in the server's counters."""

from collections import Counter
from functools import partial

from prometheus_client.parser import text_string_to_metric_families

from twinrun.suites.client import RequestFailed
from twinrun.suites.offered import Kind
from twinrun.suites.serving import texts
from twinrun.suites.serving.cases import Case, Check, NotOffered, Server, Try

_COUNTER = "vllm:spec_decode_num_"
_NEXT_TO_NONE = 0.1


def _counts(server: Server) -> Counter[str]:
    """Summed over the server's engines."""
    try:
        lines = [line for line in server.client.metrics().splitlines() if line.startswith(_COUNTER)]
        families = list(text_string_to_metric_families("\n".join(lines)))
    except (RequestFailed, ValueError) as error:
        raise NotOffered from error
    counts = Counter[str]()
    for sample in (sample for family in families for sample in family.samples):
        counts[sample.name.removeprefix(_COUNTER).removesuffix("_total")] += int(sample.value)
    if "draft_tokens" not in counts:
        raise NotOffered
    return counts


def _drafts(seed: int, server: Server) -> Try:
    """A text that comes again is easy for any kind of draft, n-grams too."""
    start = server.kept.pop("counts", None) or _counts(server)
    text = texts.prose(100 + seed, 200)
    tried = server.ask({"prompt": f"{text}\n\n{text}\n\n{text[:30].rpartition(' ')[0]}", "max_tokens": 24})
    server.kept["counts"] = _counts(server)
    made = server.kept["counts"] - start
    share, a_draft = (made["accepted_tokens"] / max(made[of], 1) for of in ("draft_tokens", "drafts"))
    return tried.judged({"acceptance": [share, a_draft]}, drafted=share > _NEXT_TO_NONE)


SPECULATIVE = Check(
    Kind.SPECULATIVE, [Case(partial(_drafts, seed), "drafted") for seed in range(16)], one_at_a_time=True
)
