"""Start each cluster, and run inside it the tests that are marked for it."""

import subprocess
import sys

import pytest

from tests.clusters import kubernetes, podman, slurm, tools
from tests.clusters.sandbox import ROOT
from tests.conftest import unavailable

FILES = ("tests/clusters", "tests/integration/test_runtime_contract.py")


@pytest.mark.cluster
@pytest.mark.parametrize("kind", [kubernetes, slurm, podman], ids=lambda kind: kind.NODE)
def test_inside(kind):
    if reason := tools.lacking():
        unavailable(reason)
    with kind.cluster() as box:
        user = slurm.as_tester(box) if kind is slurm else []
        pytest_inside = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FILES]
        words = [box.enter, *user, "env", "CI=true", f"TEST_CLUSTER={kind.NODE}", *pytest_inside]
        assert subprocess.run(words, cwd=ROOT).returncode == 0
