"""From a POST to a verdict, on a node that only ssh reaches and whose disk the worker cannot see."""

import secrets

import numpy as np
import pytest

from tests.conftest import eventually
from tests.integration.hosts import accepts
from tests.integration.services import a_service
from tests.standin.installs import LOSES_A_TENTH
from tests.unit.test_inspection import DOWN, MODELOPT, Checkpoint

pytestmark = pytest.mark.docker


def test_a_regression_is_found_on_another_machine(host, tmp_path, sums):
    sound, spoiled = host.checkpoint(), host.checkpoint()
    Checkpoint(host.seen_from_here(sound), MODELOPT).save()
    draft = Checkpoint(host.seen_from_here(spoiled), MODELOPT)
    draft.tensors[f"{DOWN}.weight_scale_2"] = np.array(np.nan, np.float32)
    draft.save()
    assert list(host.disk.iterdir()) == []

    gpus = [{"name": "H100", "count": 2, "compute_capability": 9.0, "memory_gib": 80}]
    node = host.node(gpus=gpus, gpus_by="variable").model_dump(mode="json")
    settings = {"nodes": [node], "allowed_roots": [host.disk], "gsm8k_dir": sums}
    with a_service(tmp_path, host.image, str(sound), **settings) as service:
        service.command.env["HF_TOKEN"] = token = f"hf_{secrets.token_hex()}"
        service.serve()
        run_id = service.submit(LOSES_A_TENTH, suites=["gsm8k"], inspect=True)
        eventually(
            lambda: any(b"startup complete" in log.read_bytes() for log in tmp_path.rglob("before-1.log"))
        )
        listening = host.inside("ss", "-Hltn").stdout.splitlines()
        assert {line.split()[3].rpartition(":")[2] for line in listening} == {"22"}
        assert not accepts(host.address, 8000)

        run = service.ended(run_id)
        [target] = run["targets"]
        assert (run["verdict"], target["node"]) == ("regressed", "far")
        assert target["arms"]["after"]["patched_files"][0]["functions"] == [
            {"name": "answer", "entered": True, "ran": True, "lines_not_run": []}
        ]
        assert target["arms"]["after"]["gpus"][0]["name"] == "H100"

        refused = service.ended(service.submit(model=str(spoiled), inspect=True))
        assert refused["verdict"] == "error"
        assert "weight_scale_2: Is NaN" in str(refused)
        assert service.sql("SELECT * FROM leases") == []
    assert host.engine.containers.list(all=True) == []
    assert not any(token.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
