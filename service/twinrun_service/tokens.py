"""The tokens of which every write needs one, and the names under which runs are recorded."""

import getpass
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from twinrun import redaction
from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun_service.settings import Settings

# The name of `api_token`.
DEFAULT = "default"


def token_file(settings: Settings) -> Path:
    return settings.home / "api-token"


def find_token(settings: Settings) -> str | None:
    file = token_file(settings)
    if settings.api_token:
        return checked_token(settings.api_token.get_secret_value(), "TWINRUN_API_TOKEN")
    return checked_token(read_text(file, limit=MIB), str(file)) if file.exists() else None


def checked_token(text: str, origin: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise BadInput(
            f"The token in {origin} is empty, or has spaces or characters that a header cannot carry."
        )
    return token


def ensure_token(settings: Settings) -> str:
    """Made on first use, for its owner's eyes only."""
    while (token := find_token(settings)) is None:
        draft = token_file(settings).with_name(f".api-token.{secrets.token_hex(4)}")
        draft.touch(0o600)
        draft.write_text(f"{secrets.token_urlsafe(32)}\n")
        # A link, unlike a rename, leaves alone a token that another process has just made.
        with suppress(FileExistsError):
            os.link(draft, token_file(settings))
        draft.unlink()
    return token


def named_tokens(settings: Settings) -> dict[str, str]:
    """Those besides the default one."""
    names = {find_token(settings): DEFAULT}
    for name, secret in settings.api_tokens.items():
        token = checked_token(secret.get_secret_value(), f"api_tokens.{name}")
        if name == DEFAULT:
            raise BadInput(f"`{DEFAULT}` is the name of `api_token`. Choose another.")
        if names.setdefault(token, name) != name:
            raise BadInput(
                f"`{name}` has the same token as `{names[token]}`, so a run could not say who asked."
            )
    return {name: token for token, name in names.items() if token and name != DEFAULT}


def local_user() -> str | None:
    """A container's user may have no name."""
    with suppress(KeyError, OSError):
        return f"user:{getpass.getuser()}"
    return None


def secrets_of(settings: Settings) -> set[str]:
    """Those of the settings and of this process."""
    named = [(f"{at}_secret", token) for at, token in enumerate(settings.api_tokens.values())]
    ours = {name: v.get_secret_value() for name, v in (*settings, *named) if isinstance(v, SecretStr)}
    with suppress(OSError, ValueError):
        ours["the API's token"] = token_file(settings).read_text().strip()
    return redaction.own_secrets() | redaction.secrets_in(ours)
