"""The speaking stand-in: in this process with a voice that hums, or in an image with Piper."""

import shutil
import sysconfig
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.voices import voice_files
from twinrun.local import host
from twinrun.local.archives import tar_stream, tree
from twinrun.local.images import python_image
from twinrun.suites.audio.scripts import sentences

from .vllm_omni.server import Server

PACKAGE = Path(__file__).parent / "vllm_omni"
_LIBRARIES = ("numpy", "numpy.libs", "onnxruntime", "piper")


class Hum:
    """Three words a second, at a pitch of each sentence's own."""

    rate = 8000

    def say(self, sentence):
        seconds = np.arange(len(sentence.split()) * self.rate // 3) / self.rate
        return (0.3 * np.sin(2 * np.pi * (100 + len(sentence)) * seconds)).astype(np.float32)


@contextmanager
def serve(release="0.30.0", **behaviour):
    with Server(
        ("127.0.0.1", 0), model="standin", voice=Hum(), sentences=sentences(), release=release
    ) as server:
        vars(server).update(behaviour)
        thread = threading.Thread(target=server.serve_forever, args=[0.01], daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def make_checkpoint(folder):
    for source, name in zip(voice_files("ljspeech"), ("voice.onnx", "config.json"), strict=True):
        shutil.copyfile(source, folder / name)
    (folder / "sentences.txt").write_text("\n".join(sentences()[:12]))
    return str(folder)


def make_image(engine, tag):
    site, installed = f"{host.VENV}/{host.SITE_PACKAGES}", Path(sysconfig.get_path("purelib"))
    files = host.vllm_root() | tree(PACKAGE, f"{site}/vllm_omni", without=["__pycache__"])
    for name in _LIBRARIES:
        files |= tree(installed / name, f"{site}/{name}", without=["tests"])
    files[f"{site}/vllm/__init__.py"] = b""
    files[f"{host.VENV}/bin/vllm"] = b"#!/usr/bin/env python3\nfrom vllm_omni.cli import main\nmain()\n"
    container = engine.containers.create(python_image(engine), labels={"standin": tag})
    try:
        container.put_archive("/", tar_stream(files))
        container.commit(*tag.split(":"))
    finally:
        container.remove(force=True)
    return tag
