"""A GPU, as `nvidia-smi` describes it."""

from twinrun.records.values import Value


class Gpu(Value):
    index: int
    uuid: str
    name: str
    compute_capability: float
    memory_mib: int | None
    used_mib: int | None
    """Both are None on a GPU that shares the host's memory."""
    driver: str
