"""The Python packages of a local vLLM, as folders that an environment and an image both use."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import uv

from twinrun.errors import NodeFault, Unreachable
from twinrun.local import host
from twinrun.local.archives import Files, write
from twinrun.local.cache import Say, built, recipe_hash
from twinrun.local.releases import Release

_HERE = Path(__file__).parent
_PLUGIN = "twinrun_nvfp4_cpu"
_MOST_THREADS = 8  # More do not speed up models this small.

# The index's torch links most of CUDA, but never opens these without a GPU.
_UNUSED = (
    "bin",
    ".lock",
    "nvidia/*/include",
    "nvidia/*/lib/*.a",
    "nvidia/*/lib/*.bc",
    "nvidia/*/lib/libcudnn_*",
    "nvidia/*/lib/libnvperf*",
    "nvidia/*/lib/*.alt.so*",
    "torch/include",
    "torch/lib/libtorch_cuda_linalg.so",
    "networkx/**/tests",
    "numba/**/tests",
    "scipy/**/tests",
    "sympy/**/tests",
)
_CUDA_KERNELS = ("vllm/**/*.so", "vllm/vllm-rs")


@dataclass(frozen=True)
class Packages:
    label: str
    requirements: str
    extra: Files
    unused: tuple[str, ...] = _UNUSED

    @property
    def key(self) -> str:
        recipe = recipe_hash(self.requirements, self.extra, self.unused, sys.implementation.cache_tag)
        return f"{self.label}-{recipe}"

    def folder(self, cache: Path, say: Say) -> Path:
        return built(cache / "packages" / self.key, lambda folder: self._install(folder, say), say)

    def _install(self, folder: Path, say: Say) -> None:
        say(f"Installing {self.label} and what belongs to it (once)")
        command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
        command += ["--python", str(host.interpreter()), "--target", ".", "--requirements", "-"]
        # A hard link would be shared with every other environment that uv has made, twinrun's own too.
        command += ["--link-mode", "copy"]
        install = subprocess.run(command, cwd=folder, input=self.requirements, capture_output=True, text=True)
        if install.returncode:
            reason = " ".join(install.stderr.split())
            if "No space left" in reason:
                raise OSError(reason)
            raise Unreachable(
                f"Cannot install {self.label}: {reason} "
                "Check the network, or name a mirror in UV_DEFAULT_INDEX."
            )
        for path in [path for pattern in self.unused for path in folder.glob(pattern)]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        write(self.extra, folder)
        # Every container would otherwise compile what it imports. Files for other Pythons fail, harmlessly.
        say(f"Compiling {self.label} to bytecode (once)")
        subprocess.run([host.interpreter(), "-Im", "compileall", "-qq", "-j0", folder], capture_output=True)


def packages_of(release: Release) -> tuple[Packages, Packages]:
    """The release's dependencies, and the release itself. Raises if this machine cannot run them."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise NodeFault(
            f"A local vLLM is made only on x86-64 Linux, and this is {platform.machine()} {sys.platform}. "
            "Use vLLM's official CPU image."
        )
    host.vllm_root()
    lock = _HERE / "locks" / release.lock
    wheels = [release.vllm, *release.add_ons]
    pins = "".join(f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}\n" for wheel in wheels)
    label = f"{wheels[-1].name}-{wheels[-1].version}"
    if release.serves:
        # vLLM picks its platform by the version of the distribution named `vllm`.
        own = Packages(label, pins, _distribution("vllm", f"{release.vllm.version}+cpu"))
    else:
        own = Packages(label, pins, {}, _UNUSED + _CUDA_KERNELS)
    return Packages(lock.stem, lock.read_text(), {}), own


def plugin_files(release: Release) -> Files:
    """By path within site-packages."""
    if not release.nvfp4_plugin:
        return {}
    return {
        f"{_PLUGIN}.py": (_HERE / "inside" / f"{_PLUGIN}.py").read_bytes(),
        **_distribution(_PLUGIN, "1", f"[vllm.general_plugins]\n{_PLUGIN} = {_PLUGIN}:register\n"),
    }


def vllm_script(python: Path | str) -> bytes:
    return (
        f"#!{python}\n"
        "import sys\n"
        "from vllm.entrypoints.cli.main import main\n"
        "if __name__ == '__main__':\n"
        "    sys.exit(main())\n"
    ).encode()


def server_env() -> dict[str, str]:
    """For any CPU build of vLLM that serves a small model on a shared machine."""
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": str(min(os.cpu_count() or 1, _MOST_THREADS)),
        # Threads that spin while they wait starve each other as soon as the machine is busy.
        "OMP_WAIT_POLICY": "PASSIVE",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        # The worker then lives in the engine's process, which saves importing vLLM a third time.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
    }


def wheel_env() -> dict[str, str]:
    # Even under --enforce-eager, sampling compiles C++, and no compiler is promised.
    return server_env() | {"TORCH_COMPILE_DISABLE": "1"}


def _distribution(name: str, version: str, entry_points: str = "") -> Files:
    folder = f"{name}-{version}.dist-info"
    return {
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{folder}/entry_points.txt": entry_points.encode(),
    }
