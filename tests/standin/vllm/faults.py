"""Each fault is a keyword of `serve`, and a STANDIN_ variable of the same name in capitals."""

import os
from dataclasses import dataclass, fields


@dataclass
class Faults:
    accuracy: float = 1.0
    """The share of questions that it gets right; the same ones every time."""
    flips: float = 0.0
    """The chance that an answer turns from right to wrong, or back, on one request."""
    errors: float = 0.0
    """The chance that a completion gets HTTP 500."""
    start_delay: float = 0.0
    delay: float = 0.0
    """Seconds that a completion takes."""
    die: str = ""
    """The message of an exception at start."""
    crash_after: int = -1
    """Completions that it serves before its engine dies."""
    dies_of: str = ""
    """A key of a request, such as `tools`, of which its engine dies."""
    collapse: str = ""
    """A key of `model.COLLAPSES`."""
    collapse_share: float = 1.0
    """Of the questions; the same ones every time."""
    collapse_after: int = 0
    """Completions that it serves before it collapses."""
    needs_chat: int = 0
    """It answers nothing by completions, as some instruct models do."""
    thinking: str = ""
    """The reasoning of every chat reply. It uses up tokens before the answer does."""
    shift: float = 0.0
    late_shift: float = 0.0
    decode_shift: float = 0.0
    """Nats taken from every token, from those after the 700th, and from those being generated."""
    non_finite: str = ""
    """`nan` or `-inf`."""
    numbers: str = ""
    """A key of `spoiling.NUMBERS`: what it gives in place of log-probabilities."""
    fail_every: int = 0
    """Every so many completions, one gets HTTP 500."""
    hang_after: int = -1
    """Completions that it serves before it answers no more. It stays healthy."""
    trickle: float = 0.0
    """Seconds between the bytes of a reply."""
    no_answer: str = ""
    """What comes with HTTP 200: `abort`, `error`, `error_body`, `no_choices` or `null_text`."""
    no_answer_share: float = 1.0
    garble: str = ""
    """A key of `spoiling.GARBLES`."""
    garble_share: float = 1.0
    """Both shares are of the prompts; the same ones every time."""
    sampling: float = 0.0
    """The share of answers that go wrong above temperature 0. The seed decides which."""
    refuses_salt: int = 0

    @classmethod
    def from_environment(cls):
        given = {field: os.environ.get(f"STANDIN_{field.name.upper()}") for field in fields(cls)}
        return cls(**{field.name: field.type(value) for field, value in given.items() if value})
