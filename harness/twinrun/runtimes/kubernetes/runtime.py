"""Arms as processes in a pod that holds their GPUs, one after the other."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from twinrun import local
from twinrun.errors import BadInput
from twinrun.files.artifacts import write_atomically
from twinrun.runtimes import jobs, layout
from twinrun.runtimes.base import Build, Files, Launch, Needs, Running, Scheduled
from twinrun.runtimes.holds import Allocating
from twinrun.runtimes.interrupts import uninterrupted
from twinrun.runtimes.kubernetes import volume
from twinrun.runtimes.kubernetes.api import Cluster
from twinrun.runtimes.kubernetes.manifests import ARM, Manifest, Manifests
from twinrun.runtimes.kubernetes.pods import Pod
from twinrun.runtimes.kubernetes.running import running
from twinrun.runtimes.provider import Say
from twinrun.runtimes.sealed import SealedImages

LAST_CLERK = "kubernetes-clerk"
"""A file in the cache. It names an image that is trusted with the volume, for pruning."""


class KubernetesRuntime(Allocating[Pod]):
    name = "kubernetes"

    def __init__(self, cluster: Cluster, manifests: Manifests, cache: Path, say: Say) -> None:
        self._cluster, self._manifests, self._cache, self._say = cluster, manifests, cache, say
        self.disk = volume.Volume(self._desk, f"the volume {cluster.settings.volume}", cache, say)
        self._images = SealedImages()
        # A tag such as `nightly` moves, so it is resolved once.
        self._resolved: dict[str, str] = {}

    def close(self) -> None:
        self.disk.close()

    def offers_gpus(self) -> bool:
        return bool(self._cluster.settings.gpu_resource)

    def stock(self, image: str, paths: Sequence[str], distributions: Sequence[str]) -> Build:
        with self._looking_into(self._resolved.get(image, image)) as pod:
            reference = self._resolved.setdefault(image, _image_of(pod))
            events = pod.finished(ARM, jobs.survey(paths, distributions))
        build = Build(image, digest=reference.rpartition("@")[2], base_digest=reference)
        build = self._images.add(jobs.surveyed(build, events), reference)
        # An arm sees the volume too, which that pod did not.
        return replace(build, files={**build.files, **{p: b"" for p in paths if self.disk.has(p, build)}})

    def resolve(self, image: str, *, pull: bool) -> str:
        with self._looking_into(image, pull=pull) as pod:
            return _image_of(pod)

    def patched(self, stock: Build, files: Files) -> Build:
        return self._images.patched(stock, files)

    def allocate(self, needs: Needs) -> AbstractContextManager[Scheduled]:
        # A volume may be for one node at a time.
        self.disk.close()
        return self._allocated(needs, partial(self._submit, needs))

    def start(self, launch: Launch) -> AbstractContextManager[Running]:
        return self._start(launch, self._begin)

    def _begin(self, pod: Pod, launch: Launch) -> AbstractContextManager[Running]:
        checkpoint = volume.inside(launch.checkpoint) if launch.checkpoint else layout.CHECKPOINT
        return running(pod, launch, self._images, checkpoint)

    def _submit(self, needs: Needs, build: Build, last: Pod | None) -> Pod:
        image, trusted = self._images.reference(build), self._images.reference(needs.builds[0])
        write_atomically(self._cache / LAST_CLERK, trusted.encode())
        return self._pod(self._manifests.arms(image, trusted, needs, last.node if last else None), image)

    def _desk(self, build: Build) -> Pod:
        image = self._images.reference(build)
        return self._pod(self._manifests.desk(image), image)

    def _pod(self, manifest: Manifest, image: str) -> Pod:
        return Pod(self._cluster, manifest, lambda build: self._images.reference(build) == image)

    @contextmanager
    def _looking_into(self, image: str, *, pull: bool = False) -> Iterator[Pod]:
        if image.startswith(local.PREFIX):
            raise BadInput(f"A cluster cannot build {image}. Give an image that its nodes can pull.")
        with briefly(self._cluster, self._manifests.survey(image, pull=pull), self._say) as pod:
            yield pod


@contextmanager
def briefly(cluster: Cluster, manifest: Manifest, say: Say) -> Iterator[Pod]:
    with ExitStack() as stack:
        with uninterrupted():
            pod = Pod(cluster, manifest)
            stack.callback(pod.abandon)
        pod.wait(say)
        yield pod


def _image_of(pod: Pod) -> str:
    """With its digest. An image that was loaded onto the node has only an id."""
    [status] = [each for each in pod.seen["status"]["containerStatuses"] if each["name"] == ARM]
    return str(status["imageID"]).rpartition("://")[2]
