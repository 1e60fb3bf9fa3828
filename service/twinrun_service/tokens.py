"""The token that every write needs."""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun_service.settings import Settings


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
