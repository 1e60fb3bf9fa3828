"""The Kubernetes runtime as a plug-in. Its one node is a namespace of a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from twinrun.runtimes import jobs, layout
from twinrun.runtimes.checks import Check
from twinrun.runtimes.kubernetes import access, pods
from twinrun.runtimes.kubernetes.api import Cluster
from twinrun.runtimes.kubernetes.manifests import CLERK, SHELVES, Manifests
from twinrun.runtimes.kubernetes.runtime import LAST_CLERK, KubernetesRuntime, briefly
from twinrun.runtimes.kubernetes.settings import KubernetesSettings
from twinrun.runtimes.provider import Keep, Provider, Pruned, Say, Started


class KubernetesProvider(Provider[KubernetesSettings]):
    Settings = KubernetesSettings
    pins_images = True
    label = "the Kubernetes cluster"

    @property
    def url(self) -> str:
        return f"kubernetes://{self.settings.context or ''}/{self.settings.namespace or ''}"

    def open(self, run_id: str, owner: str, say: Say) -> KubernetesRuntime:
        return KubernetesRuntime(self._cluster, Manifests(self.settings, run_id, owner), self.cache, say)

    def started(self) -> Sequence[Started]:
        return pods.started(self._cluster)

    def remove(self, id: str) -> None:
        pods.remove(self._cluster, id)

    def prune(self, keep: Keep) -> Iterator[Pruned]:
        if not (note := self.cache / LAST_CLERK).exists():
            return
        desk = Manifests(self.settings, "prune", "").desk(note.read_text())
        with briefly(self._cluster, desk, lambda _: None) as pod:
            since = keep.shelves_since.timestamp()
            shelves = pod.errand(CLERK, "prune", shelves=SHELVES, since=since, dry_run=keep.dry_run)
            downloads = jobs.query("prune", {"folder": layout.HUB_CACHE, "dry_run": False})
            sizes = [] if keep.dry_run else jobs.answer(pod.finished(CLERK, downloads))
        yield from (Pruned("shelf", name) for name in shelves)
        yield from (Pruned("download") for _ in sizes)

    def checks(self, say: Say) -> Iterator[Check]:
        return access.examine(self._cluster)

    def pinned(self, image: str, say: Say, *, moves: bool) -> str:
        with closing(self.open("pin", "", say)) as runtime:
            return runtime.resolve(image, pull=moves and "@" not in image)

    @property
    def _cluster(self) -> Cluster:
        return Cluster(self.settings)
