"""A Docker network that arms share with the worker."""

import socket
from contextlib import suppress

import docker
from docker.errors import NotFound

from twinrun.errors import NodeFault


def require_membership(engine: docker.DockerClient, name: str) -> None:
    """From outside the network, a sound server would look like one that never becomes ready."""
    try:
        network = engine.networks.get(name).attrs
    except NotFound as error:
        raise NodeFault(f"There is no network {name}. Create it, or leave `network` out.") from error
    members = [member["IPv4Address"].partition("/")[0] for member in network["Containers"].values()]
    gateways = [subnet.get("Gateway") for subnet in network["IPAM"]["Config"] or []]
    if not any(_is_ours(address) for address in (*members, *gateways) if address):
        raise NodeFault(f"This worker is not on the network {name}. Join it, or leave `network` out.")


def _is_ours(address: str) -> bool:
    with suppress(OSError), socket.socket() as probe:
        probe.bind((address, 0))
        return True
    return False
