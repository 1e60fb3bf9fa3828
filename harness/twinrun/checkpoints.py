"""Turn a hub name or a folder into files on this machine, and name exactly which files they are."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import errors as hub_errors

from twinrun.errors import BadInput, Unreachable
from twinrun.text import typed_path

_DOWNLOADS_AT_ONCE = 8
_NEVER_SERVED = ("onnx/*", "original/*", "runs/*", "*.onnx", "*.h5", "*.msgpack", "*.ot", "*.tflite")
_OTHER_WEIGHTS = ("*.bin", "*.pth", "*.gguf")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    revision: str
    """The hub's commit, or `sha256:` and a hash of the folder's files."""


def is_folder_name(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).exists()


def checkpoint_folder(name: str) -> Path:
    folder = typed_path(name).resolve()
    if not folder.is_dir():
        raise BadInput(f"The checkpoint folder {name} does not exist. Give a folder or a hub name.")
    if not any((folder / config).is_file() for config in ("config.json", "params.json")):
        raise BadInput(f"{name} has no config.json, so it is not a checkpoint that vLLM can serve.")
    return folder


def fetch_checkpoint(name: str, revision: str | None, say: Callable[[str], None]) -> Checkpoint:
    if is_folder_name(name):
        if revision:
            raise BadInput(f"{name} is a folder, so it has no revision {revision}.")
        folder = checkpoint_folder(name)
        return Checkpoint(folder, _fingerprint(folder))
    try:
        return _download(name, revision, say)
    except hub_errors.HFValidationError as error:
        raise BadInput(f"The checkpoint {name} is neither a folder nor a hub name.") from error
    except hub_errors.GatedRepoError as error:
        raise Unreachable(f"{name} is gated. Accept its terms on the hub, and set HF_TOKEN.") from error
    except hub_errors.RevisionNotFoundError as error:
        raise BadInput(f"The checkpoint {name} has no revision {revision}.") from error
    except hub_errors.HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 404):
            raise BadInput(
                f"The checkpoint {name} is not a folder, and the hub does not offer it "
                f"(HTTP {error.response.status_code}). Check the name, or set HF_TOKEN if it is private."
            ) from error
        return _cached(name, revision, error, say)
    except (OSError, httpx2.HTTPError) as error:
        return _cached(name, revision, error, say)


def files_of(folder: Path) -> list[Path]:
    """Without hidden ones, such as a clone's `.git`."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(p for p in paths if not any(part.startswith(".") for part in p.relative_to(folder).parts))


def _fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in files_of(folder):
        try:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
        digest.update(bytes(path.relative_to(folder)) + b"\0" + content)
    return f"sha256:{digest.hexdigest()}"


def _download(name: str, revision: str | None, say: Callable[[str], None]) -> Checkpoint:
    # File by file, since hub mirrors often lack the tree listing that `snapshot_download` needs.
    listed = [file.rfilename for file in huggingface_hub.model_info(name, revision=revision).siblings or []]
    config = next((file for file in ("config.json", "params.json") if file in listed), None)
    if config is None:
        raise BadInput(f"{name} has no config.json, so it is not a checkpoint that vLLM can serve.")
    unwanted = _NEVER_SERVED + (_OTHER_WEIGHTS if any(f.endswith(".safetensors") for f in listed) else ())
    wanted = [file for file in listed if not any(fnmatch(file, pattern) for pattern in unwanted)]
    folder = Path(huggingface_hub.hf_hub_download(name, config, revision=revision)).parent
    if absent := [file for file in wanted if not (folder / file).exists()]:
        say(f"Downloading {name}")
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(
                pool.map(
                    lambda file: huggingface_hub.hf_hub_download(name, file, revision=folder.name), absent
                )
            )
    return Checkpoint(folder, folder.name)


def _cached(name: str, revision: str | None, cause: Exception, say: Callable[[str], None]) -> Checkpoint:
    config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    folder = Path(config).parent if isinstance(config, str) else None
    if folder is None or not any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir()):
        reason = str(cause).partition("\n")[0]
        raise Unreachable(f"Cannot download {name}: {reason}. Try again, or give a folder.") from cause
    say(f"The hub did not answer, so the cached copy of {name} is used")
    return Checkpoint(folder, folder.name)
