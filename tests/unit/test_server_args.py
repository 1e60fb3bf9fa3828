import pytest

from twinrun import server_args
from twinrun.errors import BadInput
from twinrun.records.documents import parse_document
from twinrun.records.targets import Override


def test_the_address_and_keys_are_removed_however_they_are_written():
    given = ["--api_key", "a", "b", "--seed", "-1", "--port=1", "--host", "0.0.0.0", "--config", '{"a": 1}']
    assert server_args.without_ours(given) == (
        ["--seed", "-1", "--config", '{"a": 1}'],
        ["--api-key", "--port", "--host"],
    )


@pytest.mark.parametrize("given", [["vllm", "serve", "m"], ["--revision=abc"], ["--hf_token", "secret"]])
def test_what_twinrun_has_to_know_itself_is_refused(given):
    with pytest.raises(BadInput) as refusal:
        server_args.without_ours(given)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ([], 1),
        (["-tp", "2", "--data_parallel_size=4"], 8),
        (["-tp=2", "-tp", "1"], 1),
        (["--tensor-parallel", "2", "-pcp", "3"], 6),
    ],
)
def test_the_gpus_follow_from_the_parallel_sizes(given, count):
    assert server_args.gpus_needed(given) == count


@pytest.mark.parametrize(
    ("given", "model", "count"),
    [
        ([], "Qwen/Qwen3-Omni-30B-A3B-Instruct", None),
        (["--omni"], "Qwen/Qwen3-Omni-30B-A3B-Instruct", 2),
        (["--omni"], "qwen3_omni_moe", 2),
        (["--omni"], "/qwen3-omni/tts", None),
        (["--omni", "--deploy-config", "one.yaml"], "Qwen/Qwen3-Omni-30B-A3B-Instruct", None),
        (["--omni", "--stage-overrides", '{"0": {"devices": "0,1"}, "1": {"devices": 2}}'], "m", 3),
    ],
)
def test_the_gpus_of_omnis_stages_are_known_or_not_guessed(given, model, count):
    assert server_args.gpus_of_stages(given, model) == count


@pytest.mark.parametrize(
    "written",
    [
        "|\n  --seed 1  # it's not --seed 2\n  # --enforce-eager\n  -tp 2\n",
        "|\n  --seed 1 \\\n  # --enforce-eager \\\n  -tp 2 # two\n",
        "|\n  --seed 1 \\ # why\n  `# why not` -tp 2\n",
        ">-  # a block\n  --seed 1  # it's not --seed 2\n  # --enforce-eager\n  -tp 2\nenv: {}\n",
        "&shared >\n  # first\n  --seed 1 \\\n  -tp 2\n",
        "'--seed 1 -tp 2 # two'",
        "\n  - --seed  # why\n  - 1\n  - -tp\n  - 2\n",
    ],
)
def test_a_comment_ends_with_its_line_and_is_no_argument(written):
    assert parse_document(f"args: {written}", Override, "it").args == ["--seed", "1", "-tp", "2"]


def test_a_hash_in_a_word_or_in_quotes_is_text():
    given = r"""--name a#b '#c' "d \" #e" f\ #g \#h --json '{"i": " #j"}' # k"""
    words = ["--name", "a#b", "#c", 'd " #e', "f #g", "#h", "--json", '{"i": " #j"}']
    assert Override(args=given).args == Override(args=words).args == words


def test_a_comment_whose_end_yaml_has_lost_is_refused():
    with pytest.raises(BadInput, match=r"line 1: .* under `\|`"):
        parse_document('args: "--seed 1 # why\n  -tp 2"', Override, "it")


def test_secrets_in_the_environment_are_hidden():
    env = {"HF_TOKEN": "s", "VLLM_MAX_TOKENS_PER_EXPERT": "8", "HTTPS_PROXY": "http://me:s@proxy:1"}
    assert server_args.without_secrets(env) == env | {"HF_TOKEN": "***", "HTTPS_PROXY": "http://***@proxy:1"}


def test_an_arm_speaks_plain_http_whatever_was_pasted():
    given = ["--ssl-keyfile", "key.pem", "--ssl_certfile=cert.pem", "-tp", "2"]
    assert server_args.without_ours(given) == (["-tp", "2"], ["--ssl-keyfile", "--ssl-certfile"])


@pytest.mark.parametrize(
    "flag", ["--spec-model", "--lora-path", "--forced-aligner", "--auxiliary-text-encoder"]
)
def test_a_second_model_from_the_hub_is_another_file(flag):
    assert server_args.name_other_files([flag, "team/model"], {})


@pytest.mark.parametrize(
    ("args", "env", "only_kernels"),
    [
        ("--attention-backend TRITON_ATTN", {}, True),
        ("--attention_backend=TRITON_ATTN --moe-backend marlin --linear-backend cutlass", {}, True),
        ("-ac.backend FLASH_ATTN --attention-config.flash_attn_version 2", {}, True),
        ("--kernel-config.moe_backend triton", {"VLLM_NVFP4_GEMM_BACKEND": "marlin"}, True),
        ("--attention-backend TRITON_ATTN -O0", {}, False),
        ("--attention-backend TRITON_ATTN", {"VLLM_BATCH_INVARIANT": "1"}, False),
        ("--attention-config {}", {}, False),
        ("--attention-config.use_prefill_query_quantization true", {}, False),
        ("--distributed-executor-backend ray", {}, False),
        ("--structured-outputs-config.backend outlines", {}, False),
        ("--kv-cache-dtype fp8", {}, False),
    ],
)
def test_only_what_chooses_a_kernel_is_left_out(args, env, only_kernels):
    rest = server_args.without_kernels(["-tp", "2", *args.split(), "--seed", "-1"], {"A": "b"} | env)
    assert (rest == ([["-tp", "2"], ["--seed", "-1"]], {"A": "b"})) is only_kernels
