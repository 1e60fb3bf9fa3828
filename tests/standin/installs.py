"""The stand-in as twinrun meets vLLM: installed in a virtual environment, or in an image."""

import difflib

from twinrun.local import host
from twinrun.local.archives import tar_stream, tree, write
from twinrun.local.images import python_image

from . import PACKAGE


def _files(python):
    site = host.SITE_PACKAGES
    return {
        **tree(PACKAGE, f"{site}/vllm", without=["__pycache__"]),
        f"{site}/vllm/table.json": b'{"size": 1}\n',
        f"{site}/vllm-0.29.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: vllm\nVersion: 0.29.0\n",
        "bin/vllm": f"#!{python}\nfrom vllm.cli import main\nmain()\n".encode(),
    }


def make_venv(folder):
    write(host.venv_files() | _files(folder / "bin" / "python"), folder)
    return folder


def image_files():
    return {f"{host.VENV}/{path}": content for path, content in _files(f"{host.VENV}/bin/python").items()}


def make_image(engine, tag, changes):
    container = engine.containers.create(python_image(engine), labels={"standin": tag})
    try:
        container.put_archive("/", tar_stream(image_files()))
        container.commit(*tag.split(":"), changes=changes)
    finally:
        container.remove(force=True)
    return tag


def remove_image(engine, name):
    """And those that were patched from it, which inherit its label."""
    label = f"standin={engine.images.get(name).labels['standin']}"
    for patched in engine.api.images("twinrun-patched", quiet=True, filters={"label": label}):
        engine.images.remove(patched, force=True, noprune=True)
    engine.images.remove(name, force=True)


def write_diff(path, *edits):
    """Each edit is a file of the stand-in, some text in it, and what replaces that."""
    lines = []
    for name, old, new in edits:
        text = (PACKAGE / name).read_text()
        assert text.count(old) == 1
        sides = (text.splitlines(keepends=True), text.replace(old, new).splitlines(keepends=True))
        lines += difflib.unified_diff(*sides, f"a/vllm/{name}", f"b/vllm/{name}")
    path.write_text("".join(lines))
    return str(path)


HARMLESS = ("model.py", "total = sum(numbers)", "total = sum(numbers) + 0")
LOSES_A_TENTH = ("model.py", "chance(question) < faults.accuracy", "chance(question) < faults.accuracy - 0.1")
GAINS_A_TENTH = ("model.py", "chance(question) < faults.accuracy", "chance(question) < faults.accuracy + 0.1")
MENDS_LOADING = ("model.py", "if faults.die:", "if faults.die is None:")
BREAKS_LOADING = ("model.py", 'return "StandInKernel"', "return kernel_name")
NEVER_IMPORTED = ("unused.py", "return 1.0", "return 2.0")
NEVER_ENTERED = ("model.py", 'return "nothing"', 'return "something"')
