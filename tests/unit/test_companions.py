import shlex

import pytest

from twinrun.checkpoints.companions import Companion, named_by_args, named_by_config, with_folders


@pytest.mark.parametrize(
    ("given", "revision", "part"),
    [
        ("""--speculative-config '{"model": "NAME", "num_speculative_tokens": 3}'""", None, "weights"),
        ("""-sc='{"revision": "v2", "model": "NAME"}'""", "v2", "weights"),
        ("--speculative_config.model=NAME --speculative-config.revision v2", "v2", "weights"),
        ("""--spec-model NAME -sc '{"revision": "v2"}'""", "v2", "weights"),
        ("--speculative-model NAME --served-model-name team/other", None, "weights"),
        ("--tokenizer-revision v2 --tokenizer NAME", "v2", "documents"),
        ("--hf-config-path=NAME", None, "documents"),
        ("--lora-modules team/other=NAME here=/adapters/sql --enable-lora", None, "weights"),
        ("""--lora-modules '{"name": "a=b", "path": "NAME"}'""", None, "weights"),
    ],
)
def test_what_arguments_name_on_the_hub_is_found_and_replaced_by_its_folder(given, revision, part):
    args, wanted = shlex.split(given.replace("NAME", "team/other")), Companion("team/other", revision, part)
    assert named_by_args(args) == [wanted]
    assert with_folders(args, {wanted: "/snapshot"}) == shlex.split(given.replace("NAME", "/snapshot"))


@pytest.mark.parametrize(
    "given",
    [
        """-sc '{"method": "ngram", "model": "ngram"}'""",
        """-sc '{"model": ["team/other"]}'""",
        """-sc '{"model": "team/other", "revision": []}'""",
        "-sc {broken --generation-config vllm",
        "--tokenizer ./mine --hf-config-path /team/other --lora-modules a=s3://bucket/key",
    ],
)
def test_other_words_are_left_alone(given):
    args = shlex.split(given)
    assert named_by_args(args) == []
    assert with_folders(args, {Companion("team/other", None, "weights"): "/snapshot"}) == args


def test_a_config_names_its_verifier_and_code_that_the_user_trusts():
    config = {
        "speculators_config": {"verifier": {"name_or_path": "team/large"}},
        "auto_map": {"AutoConfig": "own.Config", "AutoTokenizer": ["team/code--words.Slow", None]},
    }
    verifier, code = Companion("team/large", None, "weights"), Companion("team/code", "v3", "documents")
    assert named_by_config(config, []) == [verifier]
    assert named_by_config(config, ["--trust-remote-code", "--code-revision=v3"]) == [verifier, code]
    assert named_by_config({"speculators_config": 3, "auto_map": None}, ["--trust-remote-code"]) == []
