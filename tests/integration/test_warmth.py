"""Stock's Triton kernels serve later starts. The real Triton compiles here, for a GPU that it never sees."""

import sysconfig
from contextlib import closing

import pytest

from tests.conftest import eventually
from tests.integration.test_gates import CARD
from tests.standin.installs import HARMLESS
from twinrun.runtimes.base import Launch, Shelf
from twinrun.runtimes.process.runtime import ProcessRuntime

pytestmark = pytest.mark.slow

COMPILING = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

SCALE = tl.constexpr({scale})

@triton.jit
def helper(x):
    return x {sign} SCALE

@triton.jit
def kernel(place):
    tl.store(place, helper(tl.load(place)))

triton.knobs.compilation.listener = lambda **facts: print("warm" if facts["cache_hit"] else "cold")
source = triton.compiler.ASTSource(kernel, {{"place": "*fp32"}})
assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


@pytest.fixture
def launches(bench, monkeypatch):
    """Gives stock's and after's, of a run on a GPU."""
    found, start = [], ProcessRuntime.start
    monkeypatch.setattr(ProcessRuntime, "gpus", lambda self: [CARD])
    monkeypatch.setattr(ProcessRuntime, "wait_until_freed", lambda self, gpus: None)

    def of(edit):
        with monkeypatch.context() as patched:
            patched.setattr(ProcessRuntime, "start", lambda self, it: (found.append(it), start(self, it))[1])
            bench.target(edit)
        return sorted(found, key=lambda launch: launch.log.name, reverse=True)

    return of


def test_after_gets_only_what_stock_built_from_the_same_source(bench, launches):
    stock, after = launches(HARMLESS)
    with closing(ProcessRuntime(bench.folder / "cache", print)) as runtime:
        build, env = runtime.stock(bench.image, [], []), {"PYTHONPATH": sysconfig.get_path("platlib")}

        def compiled(like, scale=2.0, sign="*"):
            script, log = COMPILING.format(scale=scale, sign=sign).encode(), bench.folder / "probe.log"
            log.unlink(missing_ok=True)
            shelf = Shelf("ab", like.shelf.writable)
            launch = Launch(build, log, env=env, probe=script, inside=like.inside, shelf=shelf)
            with runtime.start(launch) as running:
                eventually(lambda: running.exit_code() is not None)
                assert running.exit_code() == 0, running.log()
                return running.log().strip()

        assert [compiled(arm) for arm in (after, stock, after, stock)] == ["cold", "cold", "warm", "warm"]
        assert [compiled(after, scale=1.98), compiled(after, sign="+")] == ["cold", "cold"]


def test_a_patch_near_triton_starts_both_arms_cold(launches):
    edit = (*HARMLESS[:2], f"{HARMLESS[2]}  # As the triton kernel does.")
    assert [path for launch in launches(edit) for path in launch.inside if "warmth" in path] == []
