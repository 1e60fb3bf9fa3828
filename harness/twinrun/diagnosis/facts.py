"""What a server says about itself as it starts."""

import re

from twinrun.diagnosis.lines import read_lines
from twinrun.records.values import Value

_VERSION = re.compile(
    r"(?:vLLM API server version:? |LLM engine \(v|[█▀▄] +version )(\d+\.\d+[\w.+-]*)",
)
_KERNEL = re.compile(r"Using '?([\w.-]+)'? (?:for NVFP4 GEMM|NvFp4 MoE backend)")
# From vLLM 0.35 those lines are DEBUG, and the table "Backends selected for" has a row for each kernel.
_TABLE_ROW = re.compile(r" +(?:linear|moe) +\| +\d+ \| (?=[^|]*(?i:nvfp4))(\w+)")


class ServerFacts(Value):
    version: str | None
    kernels: list[str]
    """The NVFP4 GEMM kernels and MoE backends, once each, in the order in which they were chosen."""


def server_facts(log: str) -> ServerFacts:
    version = None
    kernels: dict[str, None] = {}
    for line in read_lines(log):
        if version is None and (found := _VERSION.search(line.text)):
            version = found[1]
        if found := _KERNEL.search(line.text) or _TABLE_ROW.match(line.text):
            kernels[found[1].removeprefix("NvFp4LinearBackend.")] = None
    return ServerFacts(version=version, kernels=list(kernels))
