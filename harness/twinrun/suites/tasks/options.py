"""How a task is asked. What is left out is the task's own default."""

import threading
from typing import Any, Self

from pydantic import Field, model_validator

from twinrun.records.specs import ScoredSpec
from twinrun.records.values import Text

# lm-eval and `datasets` keep state in their modules, and a worker prepares several runs at once.
ONE_AT_A_TIME = threading.Lock()


class TaskSpec(ScoredSpec):
    change_no_answer = frozenset({"metric"})

    limit: int | None = Field(None, ge=1)
    """Ask only the first so many questions; in a group, of each member."""
    concurrency: int = Field(32, ge=1, le=4096)
    """Requests in flight. Left out, it rises to 256 on GPUs once the first 32 answers are sound."""
    floor: float | None = Field(None, ge=0, le=1)
    """An arm that scores less fails."""
    metric: Text | None = None
    """The primary metric, such as `exact_match,flexible-extract`. Left out, it is the task's first."""
    chat: bool = False
    """Ask by chat, with the shots as turns."""
    thinking: bool | None = None
    """Sets `enable_thinking` and `thinking` in the chat template. It needs `chat`."""
    max_tokens: int | None = Field(None, ge=1)
    """For reasoning and answer together. Left out, it is the task's, or else 256."""
    temperature: float | None = Field(None, ge=0, le=2)
    """Left out, it is the task's, or else 0. The arms get the same seeds, and each pass gets new ones."""
    top_p: float | None = Field(None, gt=0, le=1)
    """Sample only from the likeliest tokens that make up this share. It needs a temperature above 0."""
    top_k: int | None = Field(None, ge=1)
    """Sample only from so many tokens. It needs a temperature above 0."""
    shots: int | None = Field(None, ge=0)
    """Examples in each prompt. Left out, the task decides."""
    fixed_shots: bool = False
    """Give every question the same first examples, which lets the prefix cache work."""

    @model_validator(mode="after")
    def _thinks_by_chat(self) -> Self:
        if self.thinking is not None and not self.chat:
            raise ValueError("`thinking` needs `chat: true`")
        return self

    def manner(self) -> dict[str, Any]:
        """How this checkpoint has to be asked holds for another task too."""
        return self.model_dump(exclude={"name", "floor", "metric", "shots"}, exclude_unset=True)
