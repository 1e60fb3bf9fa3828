"""The Slurm runtime as a plug-in. Its one node is the cluster of this login node."""

from collections.abc import Iterator, Sequence

from twinrun.errors import NodeUnfit
from twinrun.records.values import Value
from twinrun.runtimes.checks import Check, tried
from twinrun.runtimes.process.provider import ProcessProvider
from twinrun.runtimes.provider import Keep, Provider, Pruned, Say, Started
from twinrun.runtimes.slurm import apptainer, batch, commands, requests
from twinrun.runtimes.slurm.runtime import SlurmRuntime, is_installed
from twinrun.runtimes.slurm.settings import SlurmSettings


class SlurmProvider(Provider[SlurmSettings]):
    Settings = SlurmSettings
    pins_images = True
    label = "the Slurm cluster"

    def open(self, run_id: str, owner: str, say: Say) -> SlurmRuntime:
        return SlurmRuntime(self.settings, run_id, owner, self.cache, say)

    def started(self) -> Sequence[Started]:
        return batch.started()

    def remove(self, id: str) -> None:
        batch.remove(id)

    def prune(self, keep: Keep) -> Iterator[Pruned]:
        return self._login_node.prune(keep)

    def checks(self, say: Say) -> Iterator[Check]:
        yield tried("job", self._submission)
        try:
            yield Check(name="apptainer", detail=f"Images run with {apptainer.program()}.")
        except NodeUnfit as error:
            yield Check(name="apptainer", status="warning", detail=str(error))

    def pinned(self, image: str, say: Say, *, moves: bool) -> str:
        if is_installed(image):
            return self._login_node.pinned(image, say, moves=moves)
        return apptainer.Apptainer(self.cache, say).pinned(image, moves=moves)

    def keeps(self, image: str) -> bool:
        return not is_installed(image) or self._login_node.keeps(image)

    @property
    def _login_node(self) -> ProcessProvider:
        return ProcessProvider(self.runtime, Value(), self.cache)

    def _submission(self) -> Check:
        """Slurm says which of the account, the partition and the QoS it denies."""
        gpus = min(1, max(nodes.gpus for nodes in requests.nodes_of(self.settings)))
        options = requests.options(self.settings, gpus)
        commands.output(["sbatch", "--test-only", *options, "--wrap=true"])
        detail = f"Slurm would accept a job with {' '.join(options)}."
        if gpus:
            return Check(name="job", detail=detail)
        return Check(name="job", status="warning", detail=f"{detail} The partition has no GPUs.")
