import json
import logging
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun import redaction
from twinrun.errors import BadInput
from twinrun.records.failures import Diagnosis
from twinrun.records.samples import Sample
from twinrun.runs.request import Request
from twinrun.runtimes import jobs
from twinrun.runtimes.base import Build, Launch
from twinrun.runtimes.logs import Log

S = "kq7Zr2-w9Xv"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, S) for name in ("PGPASSWORD", "HF_TOKEN", "GH_TOKEN_CI", "S3_ACCESS_KEY_ID", "MYSQL_PWD")),
        *(
            (name, S)
            for name in ("S3_SECRET_ACCESS_KEY", "VLLM_API_KEY", "SMTP_PASS", "apiKey", "NGC_APIKEY")
        ),
        *((name, S) for name in ("SSHPASS", "DBPASS", "S3_SECRETKEY", "GITHUBTOKEN", "CI_JOB_JWT")),
        ("IDENTITY", f"eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.{S}"),
        ("SLACK_WEBHOOK_URL", f"https://hooks.example/{S}"),
        ("STORE", f"redis://:{S}@cache:6379/0"),
        ("STORE", f"postgresql://me:p@{S}@db/x"),
        ("SOURCE", f"https://{S}@git.example/a.git"),
        ("STORE", f"host=db password={S} user=me"),
        ("STORE", f"AccountName=a;AccountKey={S};"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"x-team={S},x-set=a"),
        ("EXTRA", f"Authorization: Bearer {S}"),
        ("WEIGHTS", f"https://s3.example/m?X-Amz-Expires=60&X-Amz-Signature={S}"),
        ("WEIGHTS", f"https://blob.example/m?sv=1&sig={S}"),
        ("WEIGHTS", f"https://files.example/m?api_key={S}&a=b"),
    ],
)
def test_a_variable_that_holds_a_secret(name, value):
    assert S not in redaction.without_secrets({name: value})[name]
    assert redaction.secret_names({name: value}) == [name]
    assert S not in redaction.hide(f"got {value!r}", redaction.secrets_in({name: value}))


@pytest.mark.parametrize(
    "args",
    [
        ["--kv-transfer-config", json.dumps({"extra": {"url": f"redis://me:{S}@cache", "db": 1}})],
        ["--kv-transfer-config", json.dumps({"extra": [{"password": f'é"{S}'}]})],
        ["--kv-transfer-config", f"{{'secret_key': '{S}'}}"],
        ["--loader", json.dumps({"headers": {"x-team": S}})],
        ["--loader", json.dumps({"inner": json.dumps({"token": S})})],
        ["--model-loader-extra-config.s3_secret_access_key", S],
        [f"--store-password={S}"],
        [f"--otlp-traces-endpoint=https://me:{S}@traces.example"],
    ],
)
def test_an_argument_that_holds_a_secret(args):
    assert S not in str(redaction.args_without_secrets(args))
    assert redaction.secret_names({}, ["--seed", "1", *args]) == [args[0].partition("=")[0]]
    assert S not in Request(args=args, after={"args": args}).command()
    assert S not in redaction.hide(f"non-default args: {args}", redaction.secrets_in({}, args))


def test_what_only_sounds_secret_is_kept():
    env = {
        "VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD": "256",
        "VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD": "1024",
        "VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE": "163840",
        "VLLM_ENABLE_PREGRAD_PASSES": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "MOE_TOKEN_DISPATCHER": "alltoall",
        "CACHE_BYPASS": "always",
        "PWD": "/home/me",
        "HTTPS_PROXY": "http://proxy:3128",
        "NODE": "ssh://me@gpu1",
    }
    overrides = {"eos_token": "END", "classifier_from_token": ["nay", "yea"], "num_key_value_heads": 8}
    args = [
        *["--max-num-batched-tokens", "8192", "--tokenizer", "org/name", "--allow-credentials"],
        *["--long-prefill-token-threshold=2048", "--allowed-headers", '["*"]', "--ssl-keyfile", "/a/key.pem"],
        *["--hf-overrides", json.dumps(overrides | {"eos_token_id": [2, 7], "boi_token": "<img>"})],
        *["-cc.pass_config.sp_min_token_num", "512", "-cc", '{"encoder_cudagraph_token_budgets": [64]}'],
        *["--speculative-config", '{"suffix_decoding_min_token_prob": 0.1, "num_speculative_tokens": 3}'],
        *["--speculative-config", '{"speculative_token_tree": "[(0,), (0, 0)]"}'],
        *["--image", f"vllm/vllm-openai:v1@sha256:{'a' * 64}"],
    ]
    assert redaction.secrets_in(env, args) == set()
    assert redaction.args_without_secrets(args) == args


def test_a_short_or_ordinary_secret_does_not_shred_text():
    text = "12 requests, 0.123456 nats, 1234567 tokens, secretary"
    assert redaction.hide(text, {"12", "123456", "secret"}) == text
    assert redaction.hide("with 123456 at http://me:12@db", {"12", "123456"}) == "with *** at http://***@db"
    assert redaction.without_secrets({"A": "http://me:t@host"}) == {"A": "http://***@host"}


def test_a_record_keeps_its_keys_and_a_model_its_ordinary_words():
    sample = Sample(suite="config", question="1", answer=f"config {S}", detail={"a": [S, 0.5]})
    with redaction.knowing({S, "config"}):
        kept = redaction.hidden_in_answers(sample)
        found = redaction.hidden_in(Diagnosis(cause="config", line="bad password config"))
    assert (kept.suite, kept.answer, kept.detail) == ("config", "config ***", {"a": ["***", 0.5]})
    assert (found.cause, found.line) == ("config", "bad password ***")
    assert redaction.hidden(S) == S


def test_an_error_and_a_traceback_lose_the_secret():
    with pytest.raises(BadInput, match=r"^not \*\*\*$"), redaction.knowing({S}):
        raise BadInput(f"not {S}")
    with redaction.knowing({S}):
        try:
            raise KeyError(S)
        except KeyError:
            record = logging.makeLogRecord({"msg": "failed", "exc_info": sys.exc_info()})
        assert redaction.HidingFormatter().format(record).endswith("KeyError: '***'")


@given(size=st.integers(1, 40))
def test_a_log_hides_a_secret_wherever_its_chunks_end(tmp_path_factory, size):
    pem = "first-line-of-a-key\nsecond-line-of-it"
    data = f"é {S}\r{pem}\n{redaction.new_key()} ".encode() + b"\xff" + S.encode()
    log = Log(tmp_path_factory.mktemp("log") / "arm.log", {S, pem})
    for start in range(0, len(data), size):
        log.add(data[start : start + size])
    log.close()
    assert log.path.read_bytes() in {
        "é ***\r".encode() + key + b"\n*** \xff***" for key in (b"***", b"***\n***")
    }


def test_a_line_without_end_is_written_all_the_same(tmp_path):
    log = Log(tmp_path / "arm.log", {S})
    log.add(b"x" * 300_000 + S[:5].encode())
    assert log.path.stat().st_size > 200_000
    log.add(S[5:].encode())
    log.close()
    assert log.path.read_bytes() == b"x" * 300_000 + b"***"


@pytest.mark.parametrize(
    ("args", "added"),
    [
        ([], []),
        (["--omni"], ["--init-timeout", "1801", "--stage-init-timeout", "1801"]),
        (["--omni", "--init_timeout=5"], ["--stage-init-timeout", "1801"]),
    ],
)
def test_omni_gets_the_time_to_start_unless_the_user_gave_one(tmp_path, args, added):
    job = jobs.start(Launch(Build("a"), tmp_path, args=args, start_timeout=1800.5), "/m", "127.0.0.1", 1)
    assert json.loads(job["job.json"])["args"][6 + len(args) :] == added
