"""What a caller of the API may ask for. A fix's own images and paths are the operator's, and pass."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from twinrun import local
from twinrun.records.targets import is_endpoint
from twinrun.runs.request import Request
from twinrun_service.errors import Forbidden
from twinrun_service.settings import Settings

# A data set's name may end in its subset and split.
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*(:[\w.-]*){0,2})?", re.ASCII)
_SUITE_NAME = re.compile(r"[\w-]+(\.\d+\w*)*", re.ASCII)


def admit(request: Request, settings: Settings) -> None:
    for image in filter(None, (request.image, request.before.image, request.after.image)):
        admit_image(image, settings)
    for name in filter(
        None,
        (request.model, request.before.model, request.after.model, *request.candidates, *request.locations()),
    ):
        on_the_hub = _HUB_NAME.fullmatch(name) and not os.path.lexists(name)
        if not (on_the_hub or re.fullmatch(rf"{local.PREFIX}[\w.-]+", name)):
            _admit_path(name, settings)
    # A task's file can name Python functions, which would run in the worker.
    for suite in request.suites:
        if not _SUITE_NAME.fullmatch(suite):
            _admit_path(suite, settings)


def admit_image(image: str, settings: Settings) -> None:
    if is_endpoint(image):
        if image.rstrip("/") not in [url.rstrip("/") for url in settings.allowed_endpoints]:
            raise Forbidden("That server's address is not among the service's `allowed_endpoints`.")
    elif ".." in image or not any(fnmatchcase(image, pattern) for pattern in settings.allowed_images):
        allowed = ", ".join(settings.allowed_images) or "none"
        raise Forbidden(f"The image {image} is not among the service's `allowed_images`: {allowed}.")


def _admit_path(name: str, settings: Settings) -> None:
    path = Path(name)
    roots = [os.path.realpath(root) for root in settings.allowed_roots]
    plain = path.is_absolute() and ".." not in path.parts
    if not (plain and any(Path(os.path.realpath(path)).is_relative_to(root) for root in roots)):
        raise Forbidden(
            f"{name} is neither a name on the hub nor an absolute path under the service's `allowed_roots`."
        )
