"""Docker images of vLLM for a CPU, with or without a registry."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import requests
from docker.errors import APIError, DockerException, ImageNotFound

from twinrun.errors import NodeFault
from twinrun.local import PREFIX, host
from twinrun.local.archives import Files, tar_stream, tree
from twinrun.local.cache import Say, recipe_hash, sole_builder
from twinrun.local.packages import packages_of, plugin_files, server_env, vllm_script, wheel_env
from twinrun.local.releases import Release, find_release

_REPOSITORY = "twinrun-local"
_SITE_PACKAGES = f"{host.VENV}/{host.SITE_PACKAGES}"


def python_image(engine: docker.DockerClient) -> str:
    """The tag of an image that holds this machine's Python, its standard library and a shell."""
    return imported(engine, "python", host.python_root(), host.python_env(), ["python3"])


def imported(
    engine: docker.DockerClient, name: str, files: Files, env: dict[str, str], command: list[str]
) -> str:
    """The tag of an image that holds just these files."""
    tag = f"{_REPOSITORY}/{name}:{_root_hash(files, env)}"
    with _engine_faults(tag):
        if not _exists(engine, tag):
            _import(engine, tag, files, env, command)
    return tag


def local_image(name: str, engine: docker.DockerClient, cache: Path, say: Say) -> str:
    """The tag of an image of the release, whose label `twinrun.notes` says how it was made."""
    release = find_release(name)
    label = name.removeprefix(PREFIX)
    with sole_builder(cache / "images", say), _engine_faults(name):
        if release.official_image and _obtained(engine, release.official_image, say):
            return _from_official(engine, label, release.official_image, release, say)
        return _from_wheels(engine, label, release, cache, say)


def _obtained(engine: docker.DockerClient, image: str, say: Say) -> bool:
    if not _exists(engine, image):
        with suppress(APIError, requests.Timeout):
            # Asking for the manifest first keeps a machine with no registry from announcing a download.
            engine.images.get_registry_data(image)
            say(f"Pulling {image}")
            engine.images.pull(image)
    if not (found := _exists(engine, image)):
        say(f"{image} cannot be pulled, so an image made on this machine is used")
    return found


def _from_official(engine: docker.DockerClient, label: str, base: str, release: Release, say: Say) -> str:
    plugin, env, notes = plugin_files(release), server_env(), release.plugin_notes
    tag = f"{_REPOSITORY}/{label}:{recipe_hash(engine.images.get(base).id, plugin, env, notes)}"
    if not _exists(engine, tag):
        say(f"Building the image {tag} (once)")
        _extend(engine, base, tag, _under(_site_packages(engine, base), plugin), env, notes)
    return tag


def _from_wheels(engine: docker.DockerClient, label: str, release: Release, cache: Path, say: Say) -> str:
    dependencies, own = packages_of(release)
    root = host.python_root() | host.vllm_root()
    version = recipe_hash(_root_hash(root, host.python_env()), dependencies.key)
    base = f"{_REPOSITORY}/{dependencies.label}:{version}"
    if not _exists(engine, base):
        files = tree(dependencies.folder(cache, say), _SITE_PACKAGES)
        say(f"Building the image {base} (once)")
        _import(engine, base, root | files, host.python_env(), ["python3"])
    added = _under(_SITE_PACKAGES, plugin_files(release))
    added[f"{host.VENV}/bin/vllm"] = vllm_script(f"{host.VENV}/bin/python")
    env, notes = wheel_env(), release.wheel_notes + release.plugin_notes
    tag = f"{_REPOSITORY}/{label}:{recipe_hash(base, own.key, added, env, notes)}"
    if not _exists(engine, tag):
        files = tree(own.folder(cache, say), _SITE_PACKAGES)
        say(f"Building the image {tag} (once)")
        _extend(engine, base, tag, files | added, env, notes)
    return tag


def _under(folder: str, files: Files) -> Files:
    return {f"{folder}/{path}": content for path, content in files.items()}


def _site_packages(engine: docker.DockerClient, image: str) -> str:
    question = ["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    container = engine.containers.create(image, question, entrypoint="python3", network_mode="none")
    try:
        container.start()
        if container.wait()["StatusCode"]:
            raise NodeFault(f"Python does not run in {image}: {container.logs().decode(errors='replace')}")
        return container.logs(stderr=False).decode().strip()
    finally:
        container.remove(force=True)


def _extend(
    engine: docker.DockerClient,
    base: str,
    tag: str,
    files: Files,
    env: dict[str, str],
    notes: list[str],
) -> None:
    container = engine.containers.create(base, environment=env, labels={"twinrun.notes": json.dumps(notes)})
    try:
        container.put_archive("/", tar_stream(files))
        container.commit(*tag.split(":"))
    finally:
        container.remove(force=True)


def _root_hash(root: Files, env: dict[str, str]) -> str:
    sizes = {
        name: content.stat().st_size if isinstance(content, Path) else content
        for name, content in root.items()
        # Python adds bytecode to its library as it runs, and any system package rewrites the loader's cache.
        if not name.endswith((".pyc", "/ld.so.cache"))
    }
    return recipe_hash(sorted(sizes.items()), env)


def _exists(engine: docker.DockerClient, tag: str) -> bool:
    try:
        engine.images.get(tag)
    except ImageNotFound:
        return False
    return True


def _import(
    engine: docker.DockerClient, tag: str, files: Files, env: dict[str, str], command: list[str]
) -> None:
    repository, version = tag.split(":")
    changes = [f'ENV {name}="{value}"' for name, value in env.items()]
    reply = engine.api.import_image_from_data(
        tar_stream(files), repository, version, changes=[*changes, f"CMD {json.dumps(command)}"]
    )
    # An import that fails midway still answers HTTP 200.
    if not _exists(engine, tag):
        raise DockerException(reply)


@contextmanager
def _engine_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException) as error:
        raise NodeFault(
            f"The Docker engine could not build {name}: {error}. Check that it runs and has disk space."
        ) from error
