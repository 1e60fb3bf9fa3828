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
    tool_calls: list[dict[str, JsonValue]] = Field(default_factory=list)
    """As the server gave them."""
    scores: dict[str, float] = Field(default_factory=dict)
    """By metric. Empty when the request failed, since that is not a wrong answer."""
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    """What else the suite keeps, such as the extracted answers or each token's log-probability."""
    artifacts: dict[str, str] = Field(default_factory=dict)
    """The files that belong to it, by a label. Each path is relative to the run's artifact folder."""
    error: str | None = None
