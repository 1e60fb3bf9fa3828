"""The logs here are model-written, in the form that vLLM gives its own."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun.diagnosis import diagnose, server_facts
from twinrun.diagnosis.signatures import risk_of, signatures
from twinrun.records.failures import NEVER_READY, START_TIMEOUT
from twinrun.records.results import ArmResult, Arms, Attempt
from twinrun.runs.cautions import warning_notes
from twinrun.runs.endings import why_it_ended

BUG = "TypeError: 'NoneType' object is not callable"
DISK = "OSError: [Errno 28] No space left on device"
WRAPPER = "RuntimeError: Engine core initialization failed. See root cause above."
READY = "(APIServer pid=1) INFO:     Application startup complete.\n"
STOP = "(APIServer pid=1) INFO:     Shutting down\n"
FROM = "\nThe above exception was the direct cause of the following exception:\n\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def traceback(exception, file="/vllm/model.py", source="run()"):
    return f'Traceback (most recent call last):\n  File "{file}", line 3, in f\n    {source}\n{exception}\n'


def logged(text, process="Worker pid=7", level="ERROR"):
    return "".join(f"({process}) {level} 03-04 10:11:12 [core.py:9] {line}\n" for line in text.splitlines())


def answered(status):
    return f'(APIServer pid=1) INFO:     127.0.0.1:5 - "POST /v1/completions HTTP/1.1" {status}\n'


def failed_start(text):
    worker = logged(f"WorkerProc failed to start.\n{text}")
    return worker + logged(traceback(WRAPPER), "APIServer pid=1")


def outcome(log):
    found = diagnose(log)
    return found.cause, found.line


EXAMPLES = {
    "waiting-for-workers": "No available shared memory broadcast block found in 60 seconds.",
    "request-abandoned": "asyncio.exceptions.CancelledError",
    "driver-mismatch": "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).",
    "toolkit-mismatch": "nvcc fatal   : Unsupported gpu architecture 'compute_120a'",
    "no-kernel-image": "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    "no-gpu": 'docker: Error response from daemon: could not select device driver "" with capabilities',
    "gpu-fault": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "gpu-in-use": "ValueError: Free memory on device cuda:0 (3/79 GiB) on startup is less than desired GPU",
    "shared-memory": "node:7:9 [0] NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a",
    "disk-full": DISK,
    "compiler-out-of-memory": "c++: fatal error: Killed signal terminated program cc1plus",
    "killed-for-memory": "    Reason:       OOMKilled",
    "port-in-use": "OSError: [Errno 98] Address already in use",
    "gated-model": "OSError: You are trying to access a gated repo.",
    "hub-unreachable": "OSError: We couldn't connect to 'https://huggingface.co' to load the files",
    "pull-failed": "Error response from daemon: manifest for vllm/vllm-openai:v9 not found: manifest unknown",
    "no-engine": "Cannot connect to the Docker daemon at unix:///var/run/docker.sock.",
    "wrong-processor": "Illegal instruction (core dumped)",
    START_TIMEOUT: "TimeoutError: Timed out waiting for engine core processes to start. Waited 600s",
    "token-withheld": "KeyError: 'HF_TOKEN'",
    "read-only-hub-cache": "OSError: [Errno 30] Read-only file system: '/hub/models--a--draft'",
    "missing-file": "FileNotFoundError: [Errno 2] No such file or directory: 'plugins/parser.py'",
    "gpu-sync-check": "RuntimeError: GPU<->CPU sync detected - avoid it",
    "gpu-out-of-memory": "torch.OutOfMemoryError: CUDA out of memory. Process 9 has 70 GiB memory in use.",
    "kv-cache-too-small": "ValueError: No available memory for the cache blocks.",
    "host-out-of-memory": "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate",
    "context-length": "ValueError: max_model_len (9) is greater than the derived max_model_len (8)",
    "parallel-size": "ValueError: attention heads (9) must be divisible by tensor parallel size (2).",
    "expert-padding": "ValueError: MXFP8 MoE requires hidden_size divisible by 32, got 48.",
    "no-architecture": "RuntimeError: No supported CUDA architectures found for major versions [10, 11].",
    "missing-draft-head": "ValueError: MTP speculative decoding layer 9 weights are missing from checkpoint.",
    "stray-names": "ValueError: There is no module or parameter named '_orig_mod' in LlamaForCausalLM.",
    "no-backend": "NotImplementedError: No NvFp4 MoE backend supports the deployment configuration.",
    "bad-argument": "vllm serve: error: argument --dtype: invalid choice: 'fp3'",
    "model-not-found": "ValueError: Invalid repository ID or local directory specified: '/m'.",
    "unsupported-model": "ValueError: Model architectures ['New'] are not supported for now.",
    "mismatched-packages": "ImportError: /vllm/_C.abi3.so: undefined symbol: _ZN3c10",
    "missing-package": "ModuleNotFoundError: No module named 'timm'",
    "quantization-config": "ValueError: Unknown ModelOpt quant algo: W3A3",
    "damaged-checkpoint": "safetensors_rust.SafetensorError: Error while deserializing header: too small",
    "missing-weights": "ValueError: Following weights were not initialized from checkpoint: {'a.weight'}",
    "unexpected-tensor": "KeyError: 'layers.3.mlp.experts.w2_weight_scale_2'",
    "shape-mismatch": "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 4x8)",
    "kernel-fault": "torch.AcceleratorError: CUDA error: an illegal instruction was encountered",
    "native-crash": "Fatal Python error: Segmentation fault",
    "tensor-misuse": "RuntimeError: expected scalar type Half but found Float",
    "nccl-system": "RuntimeError: NCCL error: unhandled system error",
    "invalid-settings": "NotImplementedError: Pipeline parallelism is not supported with this model",
    "engine-error": "docker: Error response from daemon: invalid mount config",
    "build-failed": "RuntimeError: Ninja build failed.",
    "process-died": "start.sh: line 3:  812 Killed   vllm serve m",
    "lost-rank": "RuntimeError: NCCL error: unhandled cuda error",
    "engine-died": WRAPPER,
    "programming-error": BUG,
}


@pytest.mark.parametrize("name", sorted({signature.name for signature in signatures()}))
def test_each_signature_knows_its_line_when_pasted_alone(name):
    found = diagnose(EXAMPLES[name])
    assert (found.signature, found.line, found.line_number) == (name, EXAMPLES[name].strip(), 1)


def test_gpu_memory_is_the_nodes_fault_only_when_it_was_taken_before_the_start():
    causes = [diagnose(EXAMPLES[name]).cause for name in ("gpu-out-of-memory", "gpu-in-use")]
    assert causes == ["config", "infrastructure"]


def raised_in(function, exception, file="/vllm/utils/a.py"):
    return traceback(exception, file).replace(", in f\n", f", in {function}\n")


ABSENT = "FileNotFoundError: [Errno 2] No such file or directory: "


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        (traceback("TimeoutError: Orchestrator did not become ready within 600s"), START_TIMEOUT),
        (raised_in("import_from_path", f"{ABSENT}'/opt/vllm/mine.py'"), "missing-file"),
        (raised_in("load_config_file", f"{ABSENT}'/etc/vllm/serve.yaml'"), "missing-file"),
        (traceback(f"{ABSENT}'/data/stages.yaml'"), "missing-file"),
        (traceback("FileNotFoundError: Deploy config not found: two.yaml"), "missing-file"),
        (traceback("ValueError: The supplied chat template string (t.j2) appears path-like"), "missing-file"),
        ("vllm: error: unrecognized arguments: --fast", "bad-argument"),
        ("vllm serve: error: --a is not allowed with --b", "bad-argument"),
        (traceback("TypeError: Error: --enable-log-outputs requires --enable-log-requests"), "bad-argument"),
        (traceback("ValueError: Invalid value 'x' for VLLM_MODE. Valid options: ['a']."), "bad-argument"),
        (traceback("ValueError: No model specified!", "/vllm/utils/argparse_utils.py"), "invalid-settings"),
        (traceback("ValueError: not in headless mode", "/vllm/entrypoints/cli/serve.py"), "invalid-settings"),
        (
            traceback("ValidationError: 1 validation error for AConfig\nb\n  Field required"),
            "invalid-settings",
        ),
        (traceback("ImportError: Please install bitsandbytes>=0.46 to use it."), "missing-package"),
        (traceback("importlib.metadata.PackageNotFoundError: No package metadata for x"), "missing-package"),
        (
            traceback("ValueError: Tensor parallel size 16 is greater than the number of experts"),
            "parallel-size",
        ),
        (traceback("AssertionError: tp_size=3 must be divisible by dcp_size=2."), "parallel-size"),
        (
            traceback("RuntimeError: Read-only file system (os error 30)", "/huggingface_hub/download.py"),
            "read-only-hub-cache",
        ),
    ],
)
def test_a_fault_of_the_set_up_is_config(text, signature):
    for log in (text, failed_start(text)):
        found = diagnose(log)
        assert (found.cause, found.signature) == ("config", signature)


@pytest.mark.parametrize(
    "text",
    [
        traceback(f"{ABSENT}'/lib/site-packages/vllm/configs/E=8.json'"),
        traceback(f"{ABSENT}'/tmp/torchinductor_root/ab/kernel.py'"),
        traceback(f"{ABSENT}'/dev/shm/psm_1'"),
        traceback("OSError: [Errno 30] Read-only file system: '/lib/site-packages/vllm/table.json'"),
        traceback("ImportError: cannot import name 'install' from 'vllm.utils'"),
        traceback("ModuleNotFoundError: No module named 'vllm.moved'"),
        traceback("AttributeError: 'ModelConfig' object has no attribute 'size'", "/vllm/config/model.py"),
        traceback("TypeError: f() takes 1 argument", "/vllm/entrypoints/cli/serve.py"),
        traceback(BUG) + traceback(EXAMPLES[START_TIMEOUT]),
    ],
)
def test_a_bug_is_no_fault_of_the_set_up(text):
    assert diagnose(failed_start(text)).cause in ("code", "unknown")


@pytest.mark.parametrize(
    "line",
    [
        EXAMPLES["gated-model"],
        EXAMPLES["token-withheld"],
        "huggingface_hub.errors.RepositoryNotFoundError: 401 Client Error. (Request ID: 1)",
        "OSError: org/private is not a local folder and is not a valid model identifier",
    ],
)
def test_a_start_that_may_want_the_hubs_token_says_how_to_pass_it(line):
    assert 'pass_env = ["HF_TOKEN"]' in diagnose(failed_start(traceback(line))).hint


def test_real_logs_and_reported_lines(reference_data):
    for row in map(json.loads, (reference_data / "logs/expected.jsonl").read_text().splitlines()):
        log = (reference_data / "logs" / row["log"]).read_text() if "log" in row else row["line"]
        assert outcome(log) == (row["cause"], row.get("line"))


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "2026-03-04T10:11:12.123456789Z ",
        "2026-03-04T10:11:12.1+02:00 stderr F ",
        "vllm-1  | ",
        "[pod/vllm-0/server] 2026-03-04T10:11:12Z ",
        "Mar  4 10:11:12 node vllm[7]: ",
        "test\tRun server\t2026-03-04T10:11:12.1Z ",
        "\x1b_bk;t=1700000000\x07\x1b[1;36m",
        "[rank1]: ",
        "> ",
    ],
)
@pytest.mark.parametrize("log", [failed_start(traceback(BUG)), traceback(BUG)], ids=["server", "script"])
def test_what_collectors_put_before_a_line_changes_nothing(prefix, log):
    found = diagnose("".join(f"{prefix}{line}\x1b[0m\r\n" for line in log.splitlines()))
    assert (found.cause, found.line) == ("code", BUG)
    assert BUG in log.splitlines()[found.line_number - 1]


def test_dockers_own_log_file():
    lines = failed_start(traceback(BUG)).splitlines(keepends=True)
    assert outcome("\n".join(json.dumps({"log": line, "stream": "stderr"}) for line in lines)) == (
        "code",
        BUG,
    )


@pytest.mark.parametrize("end", ["\r", ""])
def test_an_error_on_a_progress_bars_line(end):
    assert outcome(f"Loading:  0% | 0/2 [00:00<?, ?it/s]{end}{logged(BUG)}") == ("code", BUG)


def test_interleaved_ranks_keep_their_own_tracebacks():
    first = logged(traceback("AssertionError", source="assert a.shape == loaded_weight.shape"), "W0 pid=7")
    second = logged(traceback("RuntimeError: Connection closed by peer"), "W1 pid=8")
    pairs = zip(second.splitlines(), first.splitlines(), strict=True)
    assert diagnose("\n".join(line for pair in pairs for line in pair)).signature == "shape-mismatch"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (traceback(BUG) + FROM + traceback("RuntimeError: compilation went wrong"), ("code", BUG)),
        (traceback(BUG) + DURING + traceback(DISK), ("code", BUG)),
        (traceback("EOFError") + DURING + traceback(BUG), ("code", BUG)),
        (traceback("Odd: it broke") + FROM + traceback(DISK), ("infrastructure", DISK)),
        (
            traceback("KeyError: 'new'") + DURING + traceback(EXAMPLES["unsupported-model"]),
            ("config", EXAMPLES["unsupported-model"]),
        ),
        (
            traceback("subprocess.CalledProcessError: Command '['ninja']' returned non-zero exit status 1.")
            + FROM
            + traceback("RuntimeError: Ninja build failed. Output:\n[1/9] nvcc\nFAILED: [code=137] a.o"),
            ("infrastructure", "FAILED: [code=137] a.o"),
        ),
        (traceback("RuntimeError: Ninja build failed.\nFAILED: a.o\nKilled"), ("infrastructure", "Killed")),
        (
            traceback("pydantic_core.ValidationError: 1 validation error for VllmConfig\n  Value error, no"),
            ("config", "Value error, no"),
        ),
        (traceback("ValueError: too odd", "/vllm/config/cache.py"), ("config", "ValueError: too odd")),
        (traceback("ValueError: too odd"), ("unknown", "ValueError: too odd")),
        (traceback(BUG, source=f'print("{DISK}")'), ("code", BUG)),
        (traceback(f"{BUG}\nNo space left on device"), ("code", BUG)),
        (traceback("NameError: name 'GatedRepoError'"), ("code", "NameError: name 'GatedRepoError'")),
        ("", ("unknown", WRAPPER)),
        ("Dumping input: trust_remote_code=True, no cache, limit_mm={}", ("unknown", WRAPPER)),
    ],
)
def test_the_root_of_a_failed_start(text, expected):
    assert outcome(failed_start(text)) == expected


@pytest.mark.parametrize(
    "survived",
    [
        logged(traceback(DISK), level="WARNING"),
        logged(traceback(DISK)),
        logged("Retrying: Temporary failure in name resolution"),
        logged(traceback(DISK), "APIServer pid=1")
        + logged("Initializing a V1 LLM engine", "E pid=2", "INFO"),
        traceback(DISK) + logged("Loading weights took 3 seconds", level="INFO"),
        "Exception ignored in: <function f>\n" + traceback(DISK),
        "Exception in thread Thread-1 (_report_usage_worker):\n" + traceback(DISK),
    ],
)
def test_an_error_that_was_survived_excuses_nothing(survived):
    assert outcome(survived + failed_start(traceback(BUG))) == ("code", BUG)
    assert outcome(survived + READY + STOP) == ("none", None)


def test_one_ranks_progress_does_not_clear_anothers_failure():
    log = logged(traceback(BUG), "W0 pid=7") + logged("Model loading took 1 GiB", "W1 pid=8", "INFO")
    assert outcome(log) == ("code", BUG)


def test_a_restart_does_not_hide_the_crash_before_it():
    assert outcome(traceback(BUG) + traceback(WRAPPER) + READY + answered(200) + STOP) == ("code", BUG)


def test_a_crash_while_serving_outranks_the_answers_still_in_flight():
    assert outcome(READY + logged(traceback(BUG)) + answered(200) + STOP) == ("code", BUG)


def test_an_error_in_a_request_counts_only_if_the_server_was_at_fault():
    error = READY + logged(traceback(BUG), "APIServer pid=1")
    assert outcome(error + answered(400) + answered(200) + STOP) == ("none", None)
    assert outcome(error + answered(500) + answered(200) + STOP) == ("code", BUG)
    assert diagnose(READY + answered(500)).cause == "unknown"


def test_noise_after_a_requested_stop_is_no_failure():
    noise = logged(traceback("vllm.v1.engine.exceptions.EngineDeadError: gone")) + "Killed\n"
    assert outcome(READY + STOP + noise) == ("none", None)


def test_an_unheard_of_error_is_unknown_unless_the_server_came_up():
    assert outcome("frob: error: no widget\n") == ("unknown", "frob: error: no widget")
    assert outcome("frob: error: no widget\n" + READY) == ("none", None)


@pytest.mark.parametrize(
    "filler", ["a", " ", "a.", "(", "[1;", "error ", "| ", "Error", "(a pid=1) ", "\x1b]"]
)
def test_a_very_long_line(filler):
    found = diagnose(f"{filler * 200_000}\n{traceback(BUG + ' ' + filler * 200_000)}")
    assert found.cause == "code"
    assert len(found.line) <= 1000


@given(
    st.lists(
        st.binary().map(lambda b: b.decode("latin-1"))
        | st.sampled_from([*failed_start(traceback(BUG)).splitlines(), FROM, READY, STOP])
    )
)
def test_any_text_gives_a_line_that_is_safe_to_print(lines):
    found = diagnose("\n".join(lines))
    assert found.cause != "infrastructure"
    assert "\x1b" not in (found.line or "")
    assert found.model_dump_json()


@pytest.mark.parametrize(
    "announcement",
    [
        "vLLM API server version 0.11.0",
        " ▄▄ ▄█ █ ▀▄▀ █  version 0.11.0",
        "Initializing a V1 LLM engine (v0.11.0) w",
    ],
)
def test_server_facts(announcement):
    kernels = "Using MarlinKernel for NVFP4 GEMM\nUsing 'VLLM_CUTLASS' NvFp4 MoE backend out of ['A', 'B'].\n"
    facts = server_facts(logged(f"NCCL version 2.1\n{announcement}\n{kernels * 2}", level="INFO"))
    assert (facts.version, facts.kernels) == ("0.11.0", ["MarlinKernel", "VLLM_CUTLASS"])


def test_the_kernels_in_the_table_of_backends():
    table = """Backends selected for Model (org/model-NVFP4):
  layer     | count | backend                          | modules
  attention |    48 | FLASHINFER [kv_cache=nvfp4]      | layers.[0-47].attn
  linear    |    96 | CutlassNvFp4LinearKernel         | layers.[0-47].{qkv_proj,o_proj}
  linear    |     1 | unquantized [w=bfloat16]         | nvfp4_head
  moe       |    48 | MarlinExperts [w=nvfp4, a=none]  | layers.[0-47].experts
"""
    log = logged(table, level="INFO").replace("\n", "\r\n")
    assert server_facts(log).kernels == ["CutlassNvFp4LinearKernel", "MarlinExperts"]


def test_a_log_with_no_facts():
    assert server_facts(BUG).model_dump() == {"version": None, "kernels": []}


STARTING = logged("Initializing a V1 LLM engine (v0.29.0)\nStarting to load model /m...", level="INFO")


def warned(*lines):
    return logged("\n".join(lines), level="WARNING")


def skipped(count):
    return warned(*(f"Parameter h.{n}.w not found in params_dict, skip loading" for n in range(count)))


@pytest.mark.parametrize("last", ["Capturing CUDA graphs", EXAMPLES["waiting-for-workers"]])
def test_a_log_that_ends_before_the_server_is_ready_says_where(last):
    log = STARTING + logged(last, level="INFO")
    found = diagnose(log)
    assert (found.cause, found.signature, found.line, found.line_number) == ("unknown", NEVER_READY, last, 3)
    for ending in (READY, answered(200), "Processed prompts: 100%|##| 4/4 [00:01<00:00, 3.1it/s]\n"):
        assert diagnose(log + ending).cause == "none"


def test_a_run_knows_better_than_the_log_why_a_start_ended():
    assert why_it_ended(None, STARTING, 60).signature == START_TIMEOUT
    assert why_it_ended(0, STARTING, 60).cause == "infrastructure"
    assert "exited with code 3" in why_it_ended(3, STARTING, 60).line


def test_skipped_weights_are_a_risk_in_a_log_with_no_failure():
    found = diagnose(STARTING + warned("Found ulimit of 20") + skipped(7) + READY)
    (risk,) = found.risks
    assert (found.cause, risk.line_number, risk.count) == ("none", 4, 7)
    assert "skipped while loading" in risk.risk


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("Following weights were not loaded from checkpoint: {'a.b'}", "skipped"),
        ("w1_weight_global_scale must match w3_weight_global_scale.", "unequal scales"),
        ("Using KV cache scaling factor 1.0 for fp8_e4m3.", "calibrated"),
        ("Found negative scales. Accuracy will likely be degraded.", "can cost accuracy"),
        ("Weight-only FP4 compression will be used. This may degrade performance.", None),
        ("libiomp is not found in LD_PRELOAD.", None),
        ("Skipping CUDA graph capture.", None),
    ],
)
def test_which_warnings_are_risks(line, says):
    assert says in risk_of(line) if says else risk_of(line) is None


def test_real_sound_logs_have_no_risk(reference_data):
    for name in ("h200-healthy.log", "healthy-then-stopped.log"):
        found = diagnose((reference_data / "logs" / name).read_text())
        assert (found.cause, found.risks) == ("none", [])


def notes_on(tmp_path, before, after, failure=None):
    for name, log in (("before", before), ("after", after)):
        (tmp_path / name).write_text(log)
    stock = ArmResult(image="i", failure=failure, attempts=[Attempt(number=1, log="before", failure=failure)])
    other = ArmResult(image="i", attempts=[Attempt(number=1, log="after")])
    return list(warning_notes(Arms(before=stock, after=other), tmp_path))


def test_a_run_shows_the_new_warnings_with_the_risks_first(tmp_path):
    before = warned("Port 81 of /tmp/a is busy") + skipped(1) + READY
    after = warned("Port 92 of /tmp/b is busy", "Falling back") + skipped(3) + STOP + warned("Killing it")
    first, second = notes_on(tmp_path, before, after)
    assert first.startswith("New in after's log: \"Parameter h.0.w not found")
    assert "(3 times). This is a risk to accuracy." in first
    assert second == 'New in after\'s log: "Falling back".'


def test_a_shared_risk_is_shown_and_nothing_is_new_beside_a_stock_arm_that_died(tmp_path):
    (shared,) = notes_on(tmp_path, skipped(2), skipped(2))
    assert shared.startswith("In both arms' logs")
    (alone,) = notes_on(tmp_path, "", warned("Falling back") + skipped(2), "did_not_start")
    assert alone.startswith("In after's log")
