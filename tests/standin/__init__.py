"""A scripted server in place of vLLM. `integration/test_contract.py` holds both to the same behaviour."""

import json
import random
import threading
from contextlib import contextmanager
from pathlib import Path

from .vllm.faults import Faults
from .vllm.server import Server

PACKAGE = Path(__file__).parent / "vllm"


def write_problems(folder, test=200, train=300):
    """A folder shaped like GSM8K's, with sums that the stand-in can solve."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    pairs = iter(random.Random(0).sample(range(900 * 900), test + train))
    for split, count in (("test", test), ("train", train)):
        with (folder / f"{split}.jsonl").open("w") as file:
            for _ in range(count):
                a, b = (100 + part for part in divmod(next(pairs), 900))
                question = f"Ada has {a} shells and finds {b} more. How many has she now?"
                answer = f"She has {a} + {b} = <<{a}+{b}={a + b}>>{a + b} shells.\n#### {a + b}"
                print(json.dumps({"question": question, "answer": answer}), file=file)
    return folder


@contextmanager
def serve(model="standin", *, api_key=None, max_model_len=4096, kind=Server, **faults):
    """A server in this process, with `.url`, `.api_key`, `.model`, `.requests` and changeable `.faults`."""
    options = {"name": model, "api_key": api_key, "max_model_len": max_model_len, "faults": Faults(**faults)}
    with kind(("127.0.0.1", 0), **options) as server:

        def run():
            server.serve_forever(0.01)
            server.server_close()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
