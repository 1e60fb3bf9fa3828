"""Look after one node: know its GPUs, and clear away what dead workers left on it."""

import math
import time
from contextlib import closing

from sqlalchemy import Engine

from twinrun.errors import NodeFault
from twinrun.records.gpus import Gpu
from twinrun.runtimes.docker.nodes import Node
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun.runtimes.gpus import find_gpus
from twinrun_service.execution.sweeping import sweep
from twinrun_service.settings import Settings
from twinrun_service.store.fleet import Fleet

# On another machine, finding the GPUs takes a container.
_SURVEY_EVERY_S = 600


class Caretaker:
    def __init__(self, engine: Engine, node: Node, settings: Settings) -> None:
        self._fleet, self._node, self._settings = Fleet(engine), node, settings
        self._docker = settings.runtime == "docker"
        self._swept_at = self._surveyed_at = -math.inf

    def tend(self) -> None:
        now, name = time.monotonic(), self._node.name
        if now - self._swept_at < self._settings.lease_seconds and not self._fleet.former_holders(name):
            return
        self._swept_at = now
        try:
            sweep(self._fleet, self._node, docker=self._docker)
            if now - self._surveyed_at > _SURVEY_EVERY_S:
                self._fleet.seen(name, self._gpus())
                self._surveyed_at = now
        except NodeFault as error:
            self._fleet.set_aside(name, str(error))
            raise

    def _gpus(self) -> list[Gpu]:
        if not self._docker:
            return find_gpus()
        with closing(
            DockerRuntime("survey", self._settings.cache, lambda _: None, node=self._node)
        ) as runtime:
            return runtime.gpus()
