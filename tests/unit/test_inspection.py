import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from twinrun.checkpoints.inspection import inspect_checkpoint
from twinrun.checkpoints.inspection.shards import Tensor
from twinrun.errors import BadInput

FP8, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
DOWN, QUERY = "model.layers.1.mlp.down_proj", "model.layers.1.self_attn.q_proj"
KEY = "model.layers.1.self_attn.k_proj"
EXPERTS = "model.layers.2.mlp.experts"
FP4 = {"num_bits": 4, "type": "float", "group_size": 16}
MODELOPT = ("weight", "weight_scale", "weight_scale_2", "input_scale")
COMPRESSED = ("weight_packed", "weight_scale", "weight_global_scale", "input_global_scale")


class Checkpoint:
    """A sound one, for a test to spoil."""

    def __init__(self, folder, roles):
        self.folder, self.roles = folder, roles
        self.config = {"num_hidden_layers": 3}
        self.scheme = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]}
        if roles == COMPRESSED:
            group = {"targets": ["Linear"], "weights": FP4, "input_activations": FP4}
            self.scheme = {"quant_method": "compressed-tensors", "config_groups": {"a": group}, "ignore": []}
        self.tensors = {"model.norm.weight": np.ones(128, BF16)}
        for name in ("model.embed_tokens", "lm_head", "model.layers.2.mlp.gate"):
            self.plain(name)
        for name in (DOWN, QUERY, "model.layers.0.mlp.down_proj", "model.layers.1.self_attn.k_proj"):
            self.quantized(name)
        for number in range(3):
            self.quantized(f"{EXPERTS}.{number}.up_proj")
            self.quantized(f"{EXPERTS}.{number}.down_proj")

    def quantized(self, name, inputs=128):
        one = np.array(1, np.float32)
        parts = np.ones((128, inputs // 2), np.uint8), np.ones((128, inputs // 16), FP8), one, one
        self.tensors |= {f"{name}.{role}": part for role, part in zip(self.roles, parts, strict=True)}

    def remove(self, part):
        self.tensors = {name: tensor for name, tensor in self.tensors.items() if part not in name}

    def plain(self, name, dtype=BF16):
        self.remove(f"{name}.")
        self.tensors[f"{name}.weight"] = np.ones((128, 128), dtype)

    def write(self, name, document):
        (self.folder / name).write_text(json.dumps(document))

    def save(self):
        """In two shards, with each layer's tensors spread over both."""
        self.write("config.json", {**self.config, "quantization_config": self.scheme})
        places = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(self.tensors)}
        for file in set(places.values()):
            save_file({n: t for n, t in self.tensors.items() if places[n] == file}, self.folder / file)
        self.write("model.safetensors.index.json", {"weight_map": places})
        return self.folder

    def inspect(self, **options):
        return inspect_checkpoint(self.save(), **options)

    def warned(self):
        found = self.inspect()
        assert found.problems == []
        return [f"{warning.tensor}: {warning.message}" for warning in found.warnings]

    def blamed(self, **options):
        return [problem.tensor for problem in self.inspect(**options).problems]


@pytest.fixture(params=[MODELOPT, COMPRESSED], ids=["modelopt", "compressed-tensors"])
def either(request, tmp_path):
    return Checkpoint(tmp_path, request.param)


@pytest.fixture
def modelopt(tmp_path):
    return Checkpoint(tmp_path, MODELOPT)


@pytest.fixture
def compressed(tmp_path):
    return Checkpoint(tmp_path, COMPRESSED)


def only_problem(folder):
    (problem,) = inspect_checkpoint(folder).problems
    return f"{problem.tensor}: {problem.message}"


def test_a_sound_checkpoint_has_no_findings(either):
    found = either.inspect(tensor_parallel=2)
    assert (found.format, found.problems, found.warnings) == (
        f"{either.scheme['quant_method']}-nvfp4",
        [],
        [],
    )


def test_the_weights_are_never_read(either, monkeypatch):
    read, chunks = [], Tensor.chunks
    monkeypatch.setattr(Tensor, "chunks", lambda tensor: read.append(tensor.name) or chunks(tensor))
    either.inspect()
    assert set(read) == {name for name in either.tensors if "scale" in name}


@pytest.mark.parametrize("layer", [DOWN, f"{EXPERTS}.1.up_proj"])
@pytest.mark.parametrize("role", range(4))
def test_a_missing_tensor(either, layer, role):
    name = f"{layer}.{either.roles[role]}"
    del either.tensors[name]
    assert either.blamed() == [name]


def test_a_layer_with_no_scales_at_all(either):
    names = [f"{DOWN}.{role}" for role in either.roles[1:]]
    for name in names:
        del either.tensors[name]
    assert either.blamed() == names


def test_a_missing_expert(either):
    either.remove(f"{EXPERTS}.1.")
    assert sorted(either.blamed()) == [f"{EXPERTS}.1.down_proj", f"{EXPERTS}.1.up_proj"]


@pytest.mark.parametrize("role", [2, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf, 0, -1, [1, 1]])
def test_a_bad_global_scale(either, role, value):
    name = f"{DOWN}.{either.roles[role]}"
    either.tensors[name] = np.array(value, np.float32)
    assert either.blamed() == [name]


@pytest.mark.parametrize(("byte", "says"), [(0x7F, "NaN in 1 of"), (0xFF, "NaN in 1 of"), (0xB8, "negative")])
def test_one_bad_block_scale(either, byte, says):
    either.tensors[f"{DOWN}.weight_scale"].view(np.uint8)[-1, -1] = byte
    assert says in only_problem(either.save())


def test_zero_block_scales_are_a_problem_only_when_all_are(either):
    either.tensors[f"{DOWN}.weight_scale"][0] = 0
    found = either.inspect()
    assert (found.problems, len(found.warnings)) == ([], 1)
    either.tensors[f"{DOWN}.weight_scale"][:] = 0
    assert either.blamed() == [f"{DOWN}.weight_scale"]


@pytest.mark.parametrize(
    "scales",
    [np.ones((8, 128), FP8), np.ones((128, 4), FP8), np.ones(1024, FP8), np.ones((128, 8), np.uint8)],
)
def test_block_scales_of_the_wrong_shape_or_type(either, scales):
    either.tensors[f"{DOWN}.weight_scale"] = scales
    assert either.blamed() == [f"{DOWN}.weight_scale"]


def test_weight_only_needs_no_input_scales(either):
    either.remove("input_")
    either.scheme["config_groups"] = {"a": {"targets": ["Linear"], "weights": FP4}}
    assert either.blamed() == []


def test_fused_layers_with_different_scales_are_a_warning(either):
    either.tensors[f"{QUERY}.{either.roles[2]}"] = np.array(1.0001, np.float32)
    found = either.inspect()
    assert found.problems == []
    assert any("fuses" in warning.message for warning in found.warnings)


@pytest.mark.parametrize("pattern", [DOWN, "model.layers.1.mlp*", "*.1.mlp.down_proj", "layers.1.mlp"])
def test_modelopt_exclusions_must_agree_with_the_tensors(modelopt, pattern):
    modelopt.scheme["ignore"].append(pattern)
    assert modelopt.blamed() == [f"{DOWN}.weight"]
    modelopt.plain(DOWN)
    assert modelopt.blamed() == []


@pytest.mark.parametrize("pattern", [DOWN, r"re:.*\.1\.mlp"])
def test_compressed_tensors_exclusions_must_agree_with_the_tensors(compressed, pattern):
    compressed.scheme["ignore"].append(pattern)
    assert compressed.blamed() == [f"{DOWN}.weight_packed"]
    compressed.plain(DOWN)
    assert compressed.blamed() == []


def test_compressed_tensors_takes_no_globs(compressed):
    compressed.scheme["ignore"].append("model.layers.1.mlp*")
    compressed.plain(DOWN)
    assert compressed.blamed() == [f"{DOWN}.weight"]


@pytest.mark.parametrize("layer", [DOWN, QUERY, f"{EXPERTS}.0.up_proj"])
def test_a_plain_layer_that_is_not_excluded(either, layer):
    either.plain(layer)
    assert either.blamed() == [f"{layer}.weight"]


def test_modelopt_must_exclude_a_plain_head_unless_it_is_tied(modelopt):
    modelopt.scheme["ignore"] = []
    assert modelopt.blamed() == ["lm_head.weight"]
    modelopt.config["tie_word_embeddings"] = True
    assert modelopt.blamed() == []


@pytest.mark.parametrize(
    "layer",
    ["model.layers.3.mlp.down_proj", "mtp.layers.0.mlp.down_proj", "visual.blocks.0.attn.qkv", "x.odd"],
)
def test_a_plain_layer_that_vllm_may_not_quantize_is_no_problem(either, layer):
    either.plain(layer)
    assert either.blamed() == []


def test_an_exclusion_may_use_vllms_name(either):
    either.plain(QUERY)
    either.plain("model.layers.1.self_attn.k_proj")
    either.scheme["ignore"].append("language_model.model.layers.1.self_attn.qkv_proj")
    assert either.blamed() == []


def test_excluding_the_router_does_not_exclude_the_experts(modelopt):
    modelopt.quantized(f"{EXPERTS}.0.gate_proj")
    modelopt.scheme["ignore"] += ["*gate*"]
    assert modelopt.blamed() == []


def test_modelopt_mixed_precision(modelopt):
    modelopt.plain(DOWN, FP8)
    modelopt.tensors[f"{DOWN}.weight_scale"] = np.array(1, np.float32)
    del modelopt.tensors[f"{QUERY}.input_scale"]
    listed = {name.rpartition(".")[0]: "NVFP4" for name in modelopt.tensors if name.endswith("scale_2")}
    listed = {n: a for n, a in listed.items() if EXPERTS not in n} | {EXPERTS: "NVFP4"}
    listed |= {DOWN: "FP8", QUERY: "W4A16_NVFP4", KEY: "W4A16_NVFP4"}
    layers = {name: {"quant_algo": algorithm} for name, algorithm in listed.items()}
    modelopt.scheme |= {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    assert modelopt.inspect().model_dump() == {"format": "modelopt-mixed", "problems": [], "warnings": []}
    modelopt.quantized(DOWN)
    assert modelopt.blamed() == [f"{DOWN}.weight"]
    layers[KEY]["quant_algo"] = "NVFP4"
    assert "model.layers.1.self_attn.qkv_proj" in modelopt.blamed()


@pytest.mark.parametrize(("values", "scales"), [((3, 128, 32), (3, 128, 4)), ((3, 32, 128), (3, 4, 128))])
@pytest.mark.parametrize(("stem", "suffix"), [("down_proj", ""), ("w2", "_weight")])
def test_stacked_experts(modelopt, values, scales, stem, suffix):
    modelopt.remove(EXPERTS)
    name = f"{EXPERTS}.{stem}"
    modelopt.tensors |= {
        name + suffix: np.ones(values, np.uint8),
        f"{name}_weight_scale": np.ones(scales, FP8),
        f"{name}_weight_scale_2": np.ones(3, np.float32),
        f"{name}_input_scale": np.ones(1, np.float32),
    }
    assert modelopt.blamed(tensor_parallel=4) == []
    assert modelopt.blamed(tensor_parallel=8) == [name + suffix]
    assert modelopt.blamed(tensor_parallel=8, expert_parallel=True) == []
    modelopt.tensors[f"{name}_weight_scale_2"][2] = 0
    assert "zero at index 2" in only_problem(modelopt.save())


def test_tensor_parallel_must_leave_whole_blocks_and_heads(either):
    either.quantized(DOWN, inputs=48)
    either.quantized(QUERY, inputs=48)
    assert either.blamed() == []
    assert either.blamed(tensor_parallel=2) == [f"{DOWN}.{either.roles[0]}"]
    either.config["text_config"] = {"num_attention_heads": 9}
    assert "config.json" in either.blamed(tensor_parallel=2)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "Is cut: it has"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "cut or damaged"),
        (lambda path: path.write_bytes(b""), "cut or damaged"),
        (lambda path: path.write_bytes(b"\xff" * 64), "cut or damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    ],
)
def test_a_bad_shard_is_one_problem(modelopt, indexed, spoil, says):
    folder = modelopt.save()
    spoil(folder / "model-00002-of-00002.safetensors")
    if not indexed:
        (folder / "model.safetensors.index.json").unlink()
    assert only_problem(folder).startswith("model-00002-of-00002.safetensors")
    assert says in only_problem(folder)


@pytest.mark.parametrize(
    ("entry", "blamed"),
    [
        ({"mtp.fc.weight": "model-00001-of-00002.safetensors"}, []),
        ({"model.layers.2.mlp.down_proj.weight": "model-00001-of-00002.safetensors"}, ["model.layers.2"]),
        ({"a": "../\x1b[2J.safetensors"}, ["../\\x1b[2J.saf"]),
    ],
)
def test_an_index_entry_with_no_tensor(modelopt, entry, blamed):
    index = json.loads((modelopt.save() / "model.safetensors.index.json").read_text())
    modelopt.write("model.safetensors.index.json", {"weight_map": index["weight_map"] | entry})
    assert [problem.tensor[:14] for problem in inspect_checkpoint(modelopt.folder).problems] == blamed


def test_config_json_wins_over_the_older_file(modelopt):
    older = {"quant_algo": "NVFP4", "group_size": 16, "kv_cache_quant_algo": None, "exclude_modules": []}
    modelopt.write("hf_quant_config.json", {"quantization": older})
    assert modelopt.blamed() == []
    modelopt.scheme = None
    assert modelopt.blamed() == ["lm_head.weight"]
    older |= {"quant_algo": "W4A16_NVFP4", "exclude_modules": ["lm_head"]}
    modelopt.write("hf_quant_config.json", {"quantization": older})
    assert modelopt.blamed() == ["hf_quant_config.json"]


@pytest.mark.parametrize("change", [{"ignore": "lm_head"}, {"ignore": ["re:("]}, {"config_groups": 3}])
def test_a_malformed_configuration(compressed, change):
    compressed.scheme |= change
    assert compressed.blamed() == ["config.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_saved_on_windows(modelopt, encoding):
    config = modelopt.save() / "config.json"
    config.write_text(config.read_text() + "\r\n", encoding)
    found = inspect_checkpoint(modelopt.folder)
    assert (found.format, found.problems) == ("modelopt-nvfp4", [])


def test_tensors_and_configuration_must_both_say_nvfp4(either):
    scheme, either.scheme = either.scheme, None
    assert "declares no NVFP4" in only_problem(either.save())
    either.remove("_proj")
    either.scheme = scheme
    assert either.blamed() == ["config.json"]


@pytest.mark.parametrize(
    ("scheme", "format"),
    [
        (None, "not NVFP4 (bf16)"),
        ({"quant_method": "fp8"}, "not NVFP4 (fp8)"),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "not NVFP4 (modelopt fp8)"),
    ],
)
def test_another_format_has_no_problems(modelopt, scheme, format):
    modelopt.remove("_proj")
    modelopt.scheme = scheme
    assert modelopt.inspect(tensor_parallel=7).model_dump() == {
        "format": format,
        "problems": [],
        "warnings": [],
    }


def test_pickled_weights_are_left_unopened(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_text("not a pickle")
    found = inspect_checkpoint(tmp_path)
    assert (found.format, found.problems) == ("not NVFP4 (.bin weights)", [])


def test_bad_arguments(tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        inspect_checkpoint(tmp_path / "absent")
    with pytest.raises(BadInput, match="1 or more"):
        inspect_checkpoint(tmp_path, tensor_parallel=0)


@pytest.mark.parametrize("quantized", [True, False])
@pytest.mark.parametrize(
    "start", ["model.language_model.language_model.", "_orig_mod.model.", "model._fsdp_wrapped_module."]
)
def test_names_that_no_loader_matches_are_one_problem(either, start, quantized):
    if not quantized:
        either.remove("_proj")
        either.scheme = None
    either.tensors = {name.replace("model.", start): tensor for name, tensor in either.tensors.items()}
    assert "vLLM cannot load it. Likewise" in only_problem(either.save())


def test_a_name_that_some_loader_may_match_is_a_warning_and_an_encoders_own_wrapper_is_nothing(either):
    either.plain("model.vision_tower.vision_tower.blocks.0.fc")
    assert either.warned() == []
    either.tensors[f"{DOWN}.input_quantizer._amax"] = np.ones(1, np.float32)
    assert ["quantizer's own state" in warning for warning in either.warned()] == [True]


@pytest.mark.parametrize(
    ("plain", "other", "module"),
    [
        ("self_attn.v_proj", "self_attn.q_proj", "self_attn.qkv_proj"),
        ("mlp.gate_proj", "mlp.up_proj", "mlp.gate_up_proj"),
        ("self_attn.kv_a_proj_with_mqa", "self_attn.q_a_proj", "self_attn.fused_qkv_a_proj"),
        ("linear_attn.in_proj_z", "linear_attn.in_proj_qkv", "linear_attn.in_proj_qkvz"),
    ],
)
def test_the_parts_of_a_fused_layer_need_one_precision(either, plain, other, module):
    plain, other, module = (f"model.layers.0.{name}" for name in (plain, other, module))
    either.plain(plain)
    either.quantized(other)
    either.scheme["ignore"].append(plain)
    assert either.blamed() == [module]
    either.plain(other)
    either.scheme["ignore"].append(other)
    assert either.warned() == []


def test_one_expert_cannot_be_left_out_of_its_block(either):
    either.plain(f"{EXPERTS}.1.down_proj")
    either.scheme["ignore"].append(f"{EXPERTS}.1.down_proj")
    assert "experts.1.down_proj is not quantized" in only_problem(either.save())


@pytest.mark.parametrize("layer", ["linear_attn.in_proj_qkvz", "mixer.in_proj", "self_attn.kv_b_proj"])
def test_a_projection_that_is_plain_in_every_block_must_be_excluded_by_its_own_name(either, layer):
    either.plain(f"model.layers.1.{layer}")
    either.scheme["ignore"].append(f"model.layers.1.{layer}_old")
    assert either.blamed() == [f"model.layers.1.{layer}.weight"]


def test_the_scales_of_a_declared_kv_cache(either):
    either.scheme["kv_cache_scheme"] = {"num_bits": 8, "type": "float", "dynamic": True}
    assert either.warned() == []
    either.scheme["kv_cache_scheme"]["dynamic"] = False
    assert ["vLLM uses 1.0" in warning for warning in either.warned()] == [True]
    either.tensors[f"{KEY}.k_scale"] = np.array(0.02, np.float32)
    assert either.warned() == []
    either.quantized("model.layers.0.self_attn.k_proj")
    (warning,) = either.warned()
    assert warning.startswith("model.layers.0.self_attn.k_proj")


@pytest.mark.parametrize("value", [0, np.nan, -1, np.inf])
def test_a_bad_kv_scale_is_a_problem_where_vllm_will_read_it(modelopt, value):
    modelopt.tensors[f"{KEY}.k_scale"] = np.array(value, BF16)
    modelopt.scheme["kv_cache_quant_algo"] = "none"
    assert len(modelopt.warned()) == 1
    modelopt.scheme["kv_cache_quant_algo"] = "FP8"
    assert modelopt.blamed() == [f"{KEY}.k_scale"]


@pytest.mark.parametrize("head", ["model.layers.3.enorm.weight", "mtp.norm.weight"])
def test_a_draft_head_that_is_declared_must_be_stored(either, head):
    either.config["text_config"] = {"mtp_num_hidden_layers": 1}
    either.plain("visual.blocks.26.attn.qkv")
    assert ["declares a draft (MTP) layer" in warning for warning in either.warned()] == [True]
    either.tensors[head] = np.ones(128, BF16)
    assert either.warned() == []


@pytest.mark.parametrize("layer", ["mtp.fc", "mtp.layers.0.mlp.experts.0.up_proj", "model.layers.3.a.o_proj"])
def test_a_plain_draft_head_must_be_excluded(either, layer):
    either.plain(layer)
    assert ["Speculative decoding then fails" in warning for warning in either.warned()] == [True]
    either.scheme["ignore"].append(layer)
    assert either.warned() == []


def test_weights_alone_under_the_label_for_weights_and_activations(modelopt):
    modelopt.remove("input_")
    modelopt.scheme["config_groups"] = {"a": {"targets": ["Linear"], "weights": FP4}}
    assert ["0.25.1" in warning for warning in modelopt.warned()] == [True]
    modelopt.scheme["quant_algo"] = "W4A16_NVFP4"
    assert modelopt.warned() == []
