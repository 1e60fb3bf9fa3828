"""`vllm serve --omni`, on a checkpoint folder that holds a Piper voice and sentences to tell."""

import argparse
import os
from pathlib import Path

from .server import Server
from .talker import Piper


def main():
    parser = argparse.ArgumentParser(prog="vllm", allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--omni", action="store_true", required=True)
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--served-model-name")
    parser.add_argument("--release", default="0.30.0")
    parser.add_argument("--decay-s", type=float)
    arguments, _ = parser.parse_known_args()
    Server(
        (arguments.host, arguments.port),
        model=arguments.served_model_name,
        voice=Piper(arguments.model),
        sentences=(arguments.model / "sentences.txt").read_text().splitlines(),
        release=arguments.release,
        api_key=os.environ.get("VLLM_API_KEY"),
        decay_s=arguments.decay_s,
    ).serve_forever()
