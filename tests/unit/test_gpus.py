import pytest

from twinrun.errors import NodeFault
from twinrun.records.targets import Hardware
from twinrun.runtimes.gpus import choose_gpus, find_gpus, parse_gpus, wait_until_freed

REPLY = """\
index, uuid, name, compute_cap, memory.total [MiB], memory.used [MiB], driver_version, mig.mode.current
0, GPU-aaaa, NVIDIA H100 80GB HBM3, 9.0, 81559 MiB, 70000 MiB, 580.178.04, Disabled
1, GPU-bbbb, NVIDIA B200, 10.0, 183359 MiB, 5 MiB, 580.178.04, Disabled
2, GPU-cccc, NVIDIA H100 80GB HBM3, 9.0, 81559 MiB, 0 MiB, 580.178.04, Disabled
3, GPU-dddd, NVIDIA H100 80GB HBM3, 9.0, 81559 MiB, 0 MiB, 580.178.04, Enabled
4, GPU-eeee, NVIDIA GB10, 12.1, [N/A], [N/A], 580.178.04, [N/A]
"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def answer(reply, code=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s' '{reply}'\nexit {code}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return answer


@pytest.mark.parametrize(
    ("count", "needs", "chosen"),
    [(1, {"memory_gib": 80}, [2]), (2, {}, [2, 0]), (1, {"compute_capability": 12.0}, [4])],
)
def test_the_least_used_gpus_of_one_model_are_chosen(count, needs, chosen):
    assert [gpu.index for gpu in choose_gpus(parse_gpus(REPLY), count, Hardware(**needs))] == chosen


def test_a_target_that_does_not_fit_is_told_why():
    with pytest.raises(NodeFault, match=r"2 GPUs of one model, compute capability 10\.0 or more.*B200"):
        choose_gpus(parse_gpus(REPLY), 2, Hardware(compute_capability=10))


def test_only_visible_gpus_are_found(nvidia_smi, monkeypatch):
    assert find_gpus() == []
    nvidia_smi(REPLY)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-bb")
    assert [gpu.index for gpu in find_gpus()] == [1, 2]


def test_a_broken_driver_is_not_taken_for_a_machine_with_no_gpu(nvidia_smi):
    nvidia_smi("Failed to initialize NVML: Driver/library version mismatch", 18)
    with pytest.raises(NodeFault, match="version mismatch"):
        find_gpus()


def test_an_arm_does_not_start_on_memory_that_is_still_held(nvidia_smi, monkeypatch):
    monkeypatch.setattr("twinrun.runtimes.gpus._FREE_TIMEOUT_S", 0)
    chosen = parse_gpus(REPLY)[1:2]
    nvidia_smi(REPLY)
    wait_until_freed(chosen)
    nvidia_smi(REPLY.replace(" 5 MiB", " 9000 MiB"))
    with pytest.raises(NodeFault, match="GPU 1 still holds 9000 MiB"):
        wait_until_freed(chosen)
