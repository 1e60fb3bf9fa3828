"""The cookie of a browser that has shown a token. It is signed with that token, and does not hold it."""

import hashlib
import hmac
import secrets
from collections.abc import Mapping

from itsdangerous import TimestampSigner

from twinrun_service.tokens import DEFAULT

COOKIE = "twinrun_session"
LIFETIME_S = 7 * 24 * 3600


class Sessions:
    def __init__(self, token: str, named: Mapping[str, str] | None = None) -> None:
        self._tokens = {DEFAULT: token, **(named or {})}
        self._signers = {
            name: TimestampSigner(each, COOKIE, key_derivation="hmac", digest_method=hashlib.sha256)
            for name, each in self._tokens.items()
        }

    def name_of(self, given: str) -> str | None:
        sent = given.strip().encode(errors="replace")
        return next(
            (n for n, token in self._tokens.items() if hmac.compare_digest(sent, token.encode())), None
        )

    def is_token(self, given: str) -> bool:
        return self.name_of(given) is not None

    def begin(self, name: str = DEFAULT) -> str:
        return self._signers[name].sign(secrets.token_urlsafe(16)).decode()

    def holder_of(self, cookie: str) -> str | None:
        return next((n for n, signer in self._signers.items() if signer.validate(cookie, LIFETIME_S)), None)

    def is_open(self, cookie: str) -> bool:
        return self.holder_of(cookie) is not None
