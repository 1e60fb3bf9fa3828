"""What the service adds to the errors of the harness.

BadInput
├── NotFound
├── Forbidden     the operator's settings do not allow it
└── Conflict      it does not fit the present state of a run or a schedule
Inconclusive
└── QueueFull
BaseException
└── Superseded    the run is cancelled or has passed to another worker, so this one must leave it
"""

from twinrun.errors import BadInput, Inconclusive


class NotFound(BadInput):
    pass


class Forbidden(BadInput):
    pass


class Conflict(BadInput):
    pass


class QueueFull(Inconclusive):
    pass


class Superseded(BaseException):
    """Like KeyboardInterrupt, it passes every handler that would turn it into a result."""
