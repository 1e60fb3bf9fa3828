"""A node: a Docker host and its GPUs, as an operator describes it."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from twinrun.errors import BadInput, NodeUnfit, TwinrunError
from twinrun.files.text import typed_path
from twinrun.records.gpus import Gpu
from twinrun.records.values import Value, repeated

_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
_URL_FORMS = "unix:///SOCKET, ssh://USER@HOST[:PORT][/SOCKET] or tcp://HOST[:PORT]"

_WorkerPath = Annotated[Path, AfterValidator(lambda path: typed_path(path).absolute())]


class DeclaredGpus(Value):
    """GPUs of one model. They are numbered on from those before them, as `nvidia-smi` numbers them."""

    name: str = Field(min_length=1)
    count: int = Field(1, ge=1, le=256)
    compute_capability: float = Field(gt=0)
    memory_gib: float = Field(gt=0)
    first: int | None = Field(None, ge=0)
    """The index of the first, to leave some GPUs out."""
    driver: str = "unknown"


class Node(Value):
    name: str = Field(pattern=_NAME)
    url: str | None = None
    """None is this machine's engine, which shares twinrun's disk and loopback. No other is assumed to."""
    tls: _WorkerPath | None = None
    """A folder with ca.pem, cert.pem and key.pem."""
    ssh_key: _WorkerPath | None = None
    ssh_known_hosts: _WorkerPath | None = None
    network: str | None = Field(None, pattern=_NAME)
    """A Docker network that the worker is on too. Arms join it, and are asked at their address there."""
    hub_cache: str | None = None
    """A folder on the node. Left out, a node with a url keeps its downloads in a Docker volume."""
    gpus: list[DeclaredGpus] | None = None
    """Left out, they are discovered."""
    gpus_by: Literal["request", "variable", "cdi"] = "request"
    """`variable` sets NVIDIA_VISIBLE_DEVICES alone, for an engine whose default runtime is nvidia."""
    tools_image: str | None = None
    """Any image with python3, in which GPUs are discovered. Left out, one is made from the worker's."""

    @property
    def scheme(self) -> str | None:
        return urlsplit(self.url).scheme if self.url else None

    @property
    def label(self) -> str:
        """What a message calls it."""
        return "this machine" if self == LOCAL else f"the node {self.name}"

    @property
    def declared_gpus(self) -> list[Gpu] | None:
        """The index stands for the UUID, and Docker takes either."""
        if self.gpus is None:
            return None
        gpus: list[Gpu] = []
        for kind in self.gpus:
            first = kind.first if kind.first is not None else gpus[-1].index + 1 if gpus else 0
            gpus += [
                Gpu(
                    index=index,
                    uuid=str(index),
                    name=kind.name,
                    compute_capability=kind.compute_capability,
                    memory_mib=round(kind.memory_gib * 1024),
                    used_mib=0,
                    driver=kind.driver,
                )
                for index in range(first, first + kind.count)
            ]
        return gpus

    def lacking(self, message: str) -> TwinrunError:
        """With no nodes configured there is nowhere else to look, so the request itself is wrong."""
        return BadInput(message) if self == LOCAL else NodeUnfit(message)

    @field_validator("url")
    @classmethod
    def _is_an_engine(cls, url: str | None) -> str | None:
        if url is None:
            return None
        try:
            parts = urlsplit(url)
            host = parts.port != 0 and re.fullmatch(r"[\w:][\w.:-]*", parts.hostname or "")
        except ValueError:
            raise ValueError(f"must look like {_URL_FORMS}") from None
        if parts.password is not None:
            raise ValueError("takes no password. Give `ssh_key`, or use an SSH agent")
        sound = {
            "unix": not parts.netloc and parts.path.startswith("/"),
            "ssh": host and re.fullmatch(r"(\w[\w.@-]*)?", parts.username or "") and ":" not in parts.path,
            "tcp": host and parts.username is None and parts.path in ("", "/"),
        }
        if not sound.get(parts.scheme) or parts.query or parts.fragment:
            raise ValueError(f"must look like {_URL_FORMS}")
        return url

    @field_validator("hub_cache")
    @classmethod
    def _is_absolute(cls, folder: str | None) -> str | None:
        if folder is not None and not PurePosixPath(folder).is_absolute():
            raise ValueError("must be an absolute path on the node")
        return folder

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.scheme == "tcp" and not self.tls:
            raise ValueError("a tcp:// url needs `tls`, a folder with ca.pem, cert.pem and key.pem")
        if self.tls and self.scheme != "tcp":
            raise ValueError("`tls` is for a tcp:// url")
        if (self.ssh_key or self.ssh_known_hosts) and self.scheme != "ssh":
            raise ValueError("`ssh_key` and `ssh_known_hosts` are for an ssh:// url")
        if self.network and self.scheme in ("ssh", "tcp"):
            raise ValueError("`network` is for an engine on the worker's own machine. Leave it out")
        if self.hub_cache and not self.url:
            raise ValueError("`hub_cache` is for a node with a url. On this machine, set HF_HUB_CACHE")
        if twice := repeated([str(gpu.index) for gpu in self.declared_gpus or []]):
            raise ValueError(f"GPU {twice} is declared twice")
        return self


def _distinct(nodes: list[Node]) -> list[Node]:
    if twice := repeated([node.name for node in nodes]):
        raise ValueError(f"two nodes are named {twice}")
    return nodes


LOCAL = Node(name="local")

Nodes = Annotated[list[Node], Field(min_length=1), AfterValidator(_distinct)]
