"""How the texts are scored."""

from pydantic import Field

from twinrun.records.specs import ScoredSpec


class LogprobsSpec(ScoredSpec):
    change_no_answer = frozenset({"tolerance"})

    limit: int | None = Field(None, ge=1)
    """Worked answers. The other two suites get a quarter and a half as many, and no texts are added."""
    tolerance: float = Field(0.005, gt=0)
    """The rise that rounding can explain."""
    long_tokens: int = Field(2048, ge=16)
    """The length of a long text, cut to fit the server. Scoring takes GPU memory in proportion, outside
    vLLM's budget."""
