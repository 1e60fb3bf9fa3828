"""Which starts may use the kernels that Triton has built for stock. Every other compile cache starts cold."""

import re
from pathlib import Path

from twinrun import runtimes
from twinrun.records.results import Role
from twinrun.runs.preparation import Prepared

_PACKAGE = "twinrun_warmth"
# Such a patch may change what no key covers, and its lines are seen to run only while they are compiled.
_NEAR_TRITON = re.compile(rb"triton|gluon|\btl\.", re.IGNORECASE)


def files(target: Prepared, role: Role) -> dict[str, bytes]:
    """For `Launch.inside`, beside a shelf. Only stock adds to it."""
    arm, stock = target.arms[role], target.arms["before"]
    texts = (text or b"" for change in target.changes for text in (change.before, change.after))
    if target.probe or not arm.gpus or arm.build.base_digest != stock.build.base_digest:
        return {}
    if any(map(_NEAR_TRITON.search, texts)):
        return {}
    code = (Path(runtimes.__file__).parent / "inside" / "warmth.py").read_bytes()
    return {f"{_PACKAGE}/__init__.py": code} | ({f"{_PACKAGE}/keeps": b""} if role == "before" else {})
