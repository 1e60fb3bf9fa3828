"""Look after one node: know its GPUs, and clear away what dead workers left on it."""

import math
import time

from sqlalchemy import Engine

from twinrun.errors import NodeFault
from twinrun.runs.nodes import Node, provider_of
from twinrun.runtimes import sweeping
from twinrun.runtimes.provider import AnyProvider
from twinrun_service.settings import Settings
from twinrun_service.store.fleet import Fleet

# On another machine, finding the GPUs may take a container.
_SURVEY_EVERY_S = 600


class Caretaker:
    def __init__(self, engine: Engine, node: AnyProvider | Node, settings: Settings) -> None:
        self._fleet, self._settings = Fleet(engine), settings
        self._node = provider_of(node, settings.runtime, settings.cache)
        self._swept_at = self._surveyed_at = -math.inf

    def tend(self) -> None:
        now, name = time.monotonic(), self._node.name
        if now - self._swept_at < self._settings.lease_seconds and not self._fleet.former_holders(name):
            return
        self._swept_at = now
        try:
            sweeping.clear(self._fleet, self._node)
            if now - self._surveyed_at > _SURVEY_EVERY_S:
                self._fleet.seen(name, self._node.gpus())
                self._surveyed_at = now
        except NodeFault as error:
            self._fleet.set_aside(name, str(error))
            raise
