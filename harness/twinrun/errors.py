"""The errors that twinrun explains to its user. Any other exception is a bug.

TwinrunError
├── BadInput             the request is wrong, and trying again cannot help
└── Inconclusive         the request is sound, yet nothing was learned
    ├── PatchNotApplied
    │   └── AlreadyApplied
    ├── ProofFailed      an arm did not run the files that it should have
    ├── NodeFault        the Docker engine, a driver, a disk or a missing tool
    │   └── NodeUnfit    the node is sound, but lacks the GPUs, image or folder that this target needs
    └── Unreachable      a registry, a hub, a package index or a server
"""

from collections.abc import Sequence
from typing import Any, Literal


class TwinrunError(Exception):
    """Its message names the cause and the next step."""

    exit_code = 3


class BadInput(TwinrunError):
    exit_code = 2


class Inconclusive(TwinrunError):
    pass


class PatchNotApplied(Inconclusive):
    status: Literal["drifted", "already_applied"] = "drifted"
    patches: Sequence[Any] = ()
    """How each patch of the stack fares in after's image."""


class AlreadyApplied(PatchNotApplied):
    status = "already_applied"


class ProofFailed(Inconclusive):
    pass


class NodeFault(Inconclusive):
    pass


class NodeUnfit(NodeFault):
    pass


class Unreachable(Inconclusive):
    pass
