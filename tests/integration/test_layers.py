"""A patched image is the same whether the engine loads its layer or commits it."""

import json
import secrets
from contextlib import closing

import pytest

from tests.standin import installs
from twinrun.local import host
from twinrun.runtimes.docker import layers
from twinrun.runtimes.docker.runtime import DockerRuntime

pytestmark = pytest.mark.docker

PACKAGE = f"{host.VENV}/{host.SITE_PACKAGES}/vllm"
PREPARE = f"""
import compileall, os
os.chdir({PACKAGE!r})
os.mkdir("/elsewhere")
os.symlink("/elsewhere", "linked")
compileall.compile_dir(".")
os.chmod("model.py", 0o755)
os.chown(".", 1000, 1001)
os.chmod(".", 0o750)
"""
LOOK = f"""
import glob, json, os
os.chdir({PACKAGE!r})
print(json.dumps({{
    "user": os.getuid(),
    "folder": [os.stat(".").st_uid, os.stat(".").st_gid, oct(os.stat(".").st_mode)],
    "mode": oct(os.stat("model.py").st_mode),
    "texts": [open(name).read() for name in ("model.py", "new/größe.py", "/elsewhere/far.py")],
    "kept": glob.glob("cli.py") + [name[:15] for name in glob.glob("__pycache__/cli.*")],
    "gone": glob.glob("unused.py") + glob.glob("__pycache__/model.*"),
    "link": os.path.islink("linked"),
}}))
"""


def python(engine, image, code, **options):
    container = engine.containers.create(image, ["-c", code], entrypoint="python3", **options)
    container.start()
    assert container.wait()["StatusCode"] == 0, container.logs()
    return container


@pytest.fixture
def image(engine, standin_image):
    tag = f"twinrun-test:{secrets.token_hex(4)}"
    container = python(engine, standin_image, PREPARE, labels={"standin": tag})
    container.commit(*tag.split(":"), changes='USER 1000\nENV KEPT=1\nENTRYPOINT ["false"]\nCMD ["it"]')
    container.remove()
    yield tag
    installs.remove_image(engine, tag)


@pytest.mark.parametrize("refused", [False, True])
def test_it_has_the_changes_and_is_otherwise_its_base(engine, image, tmp_path, monkeypatch, refused):
    if refused:
        stream = layers.tar_stream
        monkeypatch.setattr(layers, "tar_stream", lambda files: stream(files | {"layer.tar": None}))
    files = {"model.py": b"one", "new/größe.py": b"two", "linked/far.py": b"three", "unused.py": None}
    with closing(DockerRuntime("a-run", tmp_path, print)) as runtime:
        stock = runtime.stock(image, [], [])
        patched = runtime.patched(stock, {f"vllm/{name}": data for name, data in files.items()})
    container = python(engine, patched.digest, LOOK)
    seen = json.loads(container.logs())
    container.remove()
    assert seen == {
        "user": 1000,
        "folder": [1000, 1001, "0o40750"],
        "mode": "0o100755",
        "texts": ["one", "two", "three"],
        "kept": ["cli.py", "__pycache__/cli"],
        "gone": [],
        "link": True,
    }
    base, made = engine.images.get(image), engine.images.get(patched.digest)
    for key in ("User", "Entrypoint", "Cmd"):
        assert made.attrs["Config"][key] == base.attrs["Config"][key]
    assert not made.labels.get("twinrun.run")
    containerd = "containerd" in str(engine.info()["DriverStatus"])
    assert ("twinrun.run" in made.labels) == (refused or containerd)
    # A commit cannot unset the variable that kept GPUs from its container. Empty, it asks for none either.
    emptied = ["NVIDIA_VISIBLE_DEVICES="] if refused or containerd else []
    assert made.attrs["Config"]["Env"] == [*emptied, *base.attrs["Config"]["Env"]]
