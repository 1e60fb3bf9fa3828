"""A local vLLM as a virtual environment, for the process runtime."""

from dataclasses import dataclass
from pathlib import Path

from twinrun.local import PREFIX, host
from twinrun.local.archives import Files, write
from twinrun.local.cache import Say, built, recipe_hash
from twinrun.local.packages import packages_of, plugin_files, vllm_script, wheel_env
from twinrun.local.releases import find_release


@dataclass(frozen=True)
class LocalEnvironment:
    python: Path
    """The `vllm` script is beside it."""
    env: dict[str, str]
    notes: list[str]


def local_environment(name: str, cache: Path, say: Say) -> LocalEnvironment:
    release = find_release(name)
    cache = cache.absolute()
    folders = [packages.folder(cache, say) for packages in packages_of(release)]
    site: Files = {
        **plugin_files(release),
        "twinrun-local.pth": b"".join(bytes(folder) + b"\n" for folder in reversed(folders)),
    }
    files = host.venv_files() | {f"{host.SITE_PACKAGES}/{path}": content for path, content in site.items()}
    home = cache / "environments" / f"{name.removeprefix(PREFIX)}-{recipe_hash(files, vllm_script(''))}"
    python = home / "bin" / "python"
    # Quoted for env, since the cache's path may have spaces.
    files["bin/vllm"] = vllm_script(f'/usr/bin/env -S "{python}"' if " " in str(python) else python)
    built(home, lambda folder: write(files, folder), say)
    return LocalEnvironment(python, wheel_env(), release.wheel_notes + release.plugin_notes)
