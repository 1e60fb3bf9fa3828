"""The cookie of a browser that has shown the token. It is signed with the token, and does not hold it."""

import hashlib
import hmac
import secrets

from itsdangerous import TimestampSigner

COOKIE = "twinrun_session"
LIFETIME_S = 7 * 24 * 3600


class Sessions:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._signer = TimestampSigner(token, COOKIE, key_derivation="hmac", digest_method=hashlib.sha256)

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), self._token)

    def begin(self) -> str:
        return self._signer.sign(secrets.token_urlsafe(16)).decode()

    def is_open(self, cookie: str) -> bool:
        return self._signer.validate(cookie, LIFETIME_S)
