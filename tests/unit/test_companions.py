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
        ("--lora-modules team/other=NAME here=s3://adapters/sql --enable-lora", None, "weights"),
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
        "--lora-modules a=s3://bucket/key --download-dir /data --tool-parser-plugin my_package.parser",
        "--chat-template '{{ a }}/{{ b }}'",
    ],
)
def test_other_words_are_left_alone(given):
    args = shlex.split(given)
    assert named_by_args(args) == []
    assert with_folders(args, {Companion("team/other", None, "weights"): "/snapshot"}) == args


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("--chat-template NAME", "templates/mine"),
        ("--chat_template=NAME", "mine.jinja"),
        ("--reasoning-parser-plugin NAME", "~/parser.py"),
        ("--tokenizer NAME", "./mine"),
        ("--lora-modules sql=NAME", "/adapters/sql"),
        ("""-sc '{"model": "NAME"}'""", "/data/draft"),
    ],
)
def test_a_path_is_found_and_replaced_by_its_place_in_the_arm(given, name):
    args, wanted = shlex.split(given.replace("NAME", name)), Companion(name, None, "path")
    assert named_by_args(args) == [wanted]
    assert with_folders(args, {wanted: "/inside"}) == shlex.split(given.replace("NAME", "/inside"))


def test_vllms_own_words_are_no_folders_even_in_its_checkout(tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    monkeypatch.chdir(tmp_path)
    assert named_by_args(["--generation-config", "vllm"]) == []


def test_a_config_names_its_verifier_and_code_that_the_user_trusts():
    config = {
        "speculators_config": {"verifier": {"name_or_path": "team/large"}},
        "auto_map": {"AutoConfig": "own.Config", "AutoTokenizer": ["team/code--words.Slow", None]},
    }
    verifier, code = Companion("team/large", None, "weights"), Companion("team/code", "v3", "documents")
    assert named_by_config(config, []) == [verifier]
    assert named_by_config(config, ["--trust-remote-code", "--code-revision=v3"]) == [verifier, code]
    assert named_by_config({"speculators_config": 3, "auto_map": None}, ["--trust-remote-code"]) == []
