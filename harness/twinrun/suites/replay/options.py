"""How far the replay goes."""

from pydantic import Field

from twinrun.records.specs import SuiteSpec


class ReplaySpec(SuiteSpec):
    late_position: int | None = Field(None, ge=16)
    """The length of the longest prompt, cut to fit the server. It is 8192 on a GPU and 1024 elsewhere."""
    recording_mib: int = Field(2048, ge=1)
    """The most that stock's recording may take on the node. A large model keeps fewer rows of each step."""
