"""What a request asks of the replay."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

KEY = "twinrun_replay"


class Order(NamedTuple):
    """All the requests of one shape carry the same."""

    act: str
    """`record`, `nudge` or `compare`; `report` to end one of those; or `jitter`."""
    ticket: str
    """The same from the first shape of an act to its report."""
    shelf: str
    """The folder that holds the recordings of these shapes."""
    recording: str
    shape: str
    requests: int
    late: bool
    """The longest request joins when the others are being decoded."""
    steps_left: int
    cap: int
    """The bytes that a recording may take, on all ranks together."""


def order_of(request: Any) -> Order | None:
    given = (getattr(getattr(request, "sampling_params", None), "extra_args", None) or {}).get(KEY)
    return Order(**json.loads(given)) if given else None
