import os

import pytest

from tests.integration.strangers import install, use

pytestmark = [pytest.mark.docker, pytest.mark.vllm]


def test_the_demo_on_real_vllm_from_an_installed_wheel(twinrun, engine, request, tmp_path_factory):
    use(twinrun, install("wheel", tmp_path_factory.mktemp("stranger")))
    data = request.config.invocation_params.dir / os.environ.get("TWINRUN_TEST_DATA", "absent") / "gsm8k"
    done = twinrun("demo", "--cpu", "--json", **({"TWINRUN_GSM8K_DIR": data} if data.is_dir() else {}))
    assert done.code == 0, done.err
    runs = done.json["runs"]
    assert [(run["verdict"], run["runtime"]) for run in runs] == [
        ("fixed", "docker"),
        ("no_harm", "docker"),
        ("regressed", "docker"),
        ("undecided", "docker"),
    ]
    fixed, control, planted, small = (run["targets"][0] for run in runs)
    assert (
        "tensor a (1024) must match the size of tensor b (2048)"
        in fixed["arms"]["before"]["diagnosis"]["line"]
    )
    for target in (fixed, planted):
        [file] = target["arms"]["after"]["patched_files"]
        assert (
            file["sha256"] == file["sha256_after"] != target["arms"]["before"]["patched_files"][0]["sha256"]
        )
        assert [function["entered"] for function in file["functions"]] == [True]
    assert control["deltas"][0]["informational"]
    assert control["deltas"][0]["suite"] == "gsm8k" or not data.is_dir()
    assert control["arms"]["after"]["kernels"] == ["TwinrunCpuNvFp4LinearKernel"]
    assert planted["arms"]["after"]["status"] == "sound"
    assert planted["numerics"]["module"] == "layers.0.self_attn.qkv_proj"
    said = "layers.13.mlp.down_proj is 1.0% too small; everything before it is identical."
    assert (small["numerics"]["reason"], small["reason"].startswith(said)) == (said, True)
    assert "regressed" not in [delta["verdict"] for delta in small["deltas"]]
    for run in runs:
        assert engine.containers.list(all=True, filters={"label": f"twinrun.run={run['id']}"}) == []


def test_the_audio_demo_on_real_vllm_serving_whisper(twinrun, engine):
    done = twinrun("demo", "--audio", "--json")
    assert done.code == 0, done.err
    [run] = done.json["runs"]
    assert (run["verdict"], run["runtime"]) == ("regressed", "docker")
    [target] = run["targets"]
    wer = target["deltas"][0]
    assert (wer["metric"], wer["before"] < 0.1, wer["worse"], wer["n"]) == ("wer", True, 8, 8)
    figures = target["suites"][0]["figures"]
    assert all(part["before"] == part["after"] for part in figures["by_position"] if part["start_s"] < 20)
    assert figures["first_worse_s"] in (20, 30)
    assert target["arms"]["after"]["patched_files"][0]["functions"] == [
        {"name": "split_audio", "entered": True, "ran": True, "lines_not_run": []}
    ]
