"""One question's answer and scores from one arm in one pass."""

from typing import Literal

from pydantic import Field, JsonValue

from twinrun.records.values import Value

Side = Literal["before", "after"]


class Sample(Value):
    suite: str
    question: str
    """Names the question within its suite; samples are paired on it."""
    pass_number: int = 1
    prompt: str = ""
    answer: str | None = None
    reasoning: str | None = None
    finish_reason: str | None = None
    scores: dict[str, float] = Field(default_factory=dict)
    """By metric. Empty when the request failed, since that is not a wrong answer."""
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    """What else the suite keeps, such as the extracted answers or each token's log-probability."""
    error: str | None = None
