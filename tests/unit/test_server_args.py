import pytest

from twinrun import server_args
from twinrun.errors import BadInput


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
