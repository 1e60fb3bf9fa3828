"""What the people who run a cluster can do to a job, with the cluster's own commands."""

import json
import subprocess
from contextlib import contextmanager

from tests.clusters import kubernetes
from tests.conftest import eventually


def output(*words, given=None):
    done = subprocess.run(words, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Kubernetes:
    full, taken = "Insufficient nvidia.com/gpu", "Kubernetes took the pod"

    def jobs(self):
        return [pod["metadata"]["name"] for pod in self.pods()]

    def pods(self):
        pods = json.loads(output("kubectl", "get", "pods", "--selector=twinrun.run", "--output=json"))[
            "items"
        ]
        return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]

    @contextmanager
    def gpu_in_use(self):
        container = {"name": "a", "image": kubernetes.PAUSE, "resources": {"limits": {"nvidia.com/gpu": 1}}}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": spec}
        output("kubectl", "create", "--filename=-", given=json.dumps(pod))
        try:
            output("kubectl", "wait", "pod/other", "--for=condition=PodScheduled", "--timeout=300s")
            yield
        finally:
            output("kubectl", "delete", "pod/other")

    def take_away(self):
        for name in self.jobs():
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            path = f"/api/v1/namespaces/default/pods/{name}/eviction"
            output("kubectl", "create", "--raw", path, "--filename=-", given=json.dumps(eviction))


class Slurm:
    full, taken = "Resources", "Slurm ended the job"

    def jobs(self):
        return [name for name in output("squeue", "--noheader", "--format=%j").split() if "twinrun" in name]

    @contextmanager
    def gpu_in_use(self):
        job = self._submit("--wrap=sleep 600")
        try:
            eventually(lambda: "RUNNING" in output("squeue", f"--jobs={job}", "--format=%T"))
            yield
        finally:
            output("scancel", job)

    def take_away(self):
        self._submit("--partition=urgent", "--wrap=true")

    def _submit(self, *options):
        return output("sbatch", "--parsable", "--gpus=1", "--output=/dev/null", "--chdir=/", *options).strip()


class Podman:
    """It has no scheduler, so the queue is twinrun's own."""

    full, taken = "waiting for room", "stopped from outside"

    def __init__(self, another_run):
        self._another_run = another_run

    def jobs(self):
        return output("podman", "ps", "--quiet", "--filter=label=twinrun.run").split()

    @contextmanager
    def gpu_in_use(self):
        process = self._another_run()
        try:
            yield
        finally:
            process.terminate()
            process.wait()

    def take_away(self):
        output("podman", "kill", *self.jobs())
