"""Tell apart the commits of a mailbox or of `git log -p`, and read their subjects."""

import email
import email.policy
import re
from dataclasses import dataclass
from email.message import Message

from twinrun.errors import BadInput
from twinrun.patches.diffs import MAILBOX_LINE, clean

_MAIL_START = re.compile(rf"^(?={MAILBOX_LINE})", re.MULTILINE)
_LOG_START = re.compile(r"^(?=commit [0-9a-f]{7,64}\b.*\n(?:Author|Merge): )", re.MULTILINE)
_HEADERS = re.compile(r"(?:From .*\n)?(?:[\w-]+:.*\n(?:[ \t].*\n)*)+(?:\n|$)")
_SUBJECT = re.compile(r"^Subject:", re.MULTILINE | re.IGNORECASE)
_HASH = re.compile(r"(?:From|commit) (?!0+\b)([0-9a-f]{7,64})\s")
# vLLM's own subjects start with a tag such as [Bugfix], which is part of them.
_TAG = re.compile(r"\[[^\]]*\b(?:PATCH|RFC)[^\]]*\]\s*")
_PLACE = re.compile(r"(?:\bv(\d+)\b.*?)?(\d{1,5})/(\d{1,5})\s*\]")
_REPLY = re.compile(r"(re|aw|sv):", re.IGNORECASE)
_DIFF = re.compile(r"^(diff --|--- .*\n\+\+\+ |@@ -\d)", re.MULTILINE)
# As in the names that `git format-patch` gives.
_LONGEST_SLUG = 52


@dataclass(frozen=True)
class Commit:
    text: str
    subject: str = ""
    hash: str | None = None
    place: tuple[int, int, int] | None = None
    """The version of its series, its number, and how many the series has."""

    @property
    def is_cover_letter(self) -> bool:
        return self.place is not None and self.place[1] == 0

    def file_name(self, number: int) -> str:
        slug = "-".join(re.findall(r"[\w.]+", self.subject))[:_LONGEST_SLUG].strip("-.")
        return "-".join(filter(None, [f"{number:04}", slug])) + ".patch"


def commits_in(text: str, origin: str) -> tuple[list[Commit], list[str]]:
    """Those with a diff, in order, and a sentence for what is amiss. A plain diff is one with no subject."""
    start = _MAIL_START if _MAIL_START.search(text) else _LOG_START
    found = [_commit(piece, origin) for piece in start.split(text) if piece.strip()]
    if len(found) < 2:
        return [each for each in found or [Commit(text)] if not each.is_cover_letter], []
    # A reviewer may answer with a diff of their own.
    kept = [each for each in found if _DIFF.search(each.text) and not each.is_cover_letter]
    replies = [each for each in kept if _REPLY.match(each.subject)]
    kept = [each for each in kept if each not in replies]
    if not kept:
        raise BadInput(f"{origin}: none of its messages holds a patch. Make them with `git format-patch`.")
    kept, notes = _in_order(kept, origin)
    # A mail that was cut off before its diff looks like a letter.
    empty = [each for each in found if each.place and not (each.is_cover_letter or _DIFF.search(each.text))]
    notes += [f"Skipped `{each.subject}` in {origin}: it holds no diff." for each in empty]
    return kept, notes + [f"Skipped `{each.subject}` in {origin}: it is a reply." for each in replies]


def _in_order(commits: list[Commit], origin: str) -> tuple[list[Commit], list[str]]:
    """A mail client saves mail as it arrived. Series that were joined stay as they are."""
    places = [each.place for each in commits if each.place]
    if len({version for version, _, _ in places}) > 1:
        raise BadInput(f"{origin} holds several versions of a series. Save the mails of one of them.")
    numbers = {number for _, number, _ in places}
    if len(numbers) < len(commits) or len({total for _, _, total in places}) > 1:
        return commits, []
    total = places[0][2]
    lacking = ", ".join(str(number) for number in range(1, total + 1) if number not in numbers)
    notes = [f"Of the {total} patches of its series, {origin} lacks number {lacking}."] if lacking else []
    return sorted(commits, key=lambda each: each.place or ()), notes


def _commit(text: str, origin: str) -> Commit:
    named = _HASH.match(text)
    hash = named[1] if named else None
    if _LOG_START.match(text):
        subject = re.search(r"\n\n {4}(.*)", text)
        return Commit(text, subject[1] if subject else "", hash)
    if not ((headers := _HEADERS.match(text)) and _SUBJECT.search(headers[0])):
        return Commit(text, hash=hash)
    mail = email.message_from_bytes(text.encode(errors="surrogatepass"), policy=email.policy.default)
    subject_line = " ".join(str(mail["Subject"]).split())
    tag = None if _REPLY.match(subject_line) else _TAG.search(subject_line)
    place = _PLACE.search(tag[0]) if tag else None
    if mail.is_multipart() or _is_encoded(mail):
        body = "".join(_decoded(part, origin) for part in mail.walk() if _may_hold_a_diff(part))
        text = f"From {hash or '-'} Mon Sep 17 00:00:00 2001\nSubject: {subject_line}\n\n{body}"
    elif not text.startswith("From "):
        # That line tells the diff reader that a message comes first.
        text = f"From - Mon Sep 17 00:00:00 2001\n{text}"
    return Commit(
        text,
        subject_line[tag.end() :] if tag else subject_line,
        hash,
        (int(place[1] or 1), int(place[2]), int(place[3])) if place else None,
    )


def _is_encoded(part: Message) -> bool:
    return str(part["Content-Transfer-Encoding"]).strip().lower() in ("base64", "quoted-printable")


def _may_hold_a_diff(part: Message) -> bool:
    named = (part.get_filename() or "").lower().endswith((".patch", ".diff"))
    return named or part.get_content_type() in ("text/plain", "text/x-patch", "text/x-diff")


def _decoded(part: Message, origin: str) -> str:
    data, charset = part.get_payload(decode=True), part.get_content_charset() if _is_encoded(part) else None
    try:
        return clean(data.decode(charset or "utf-8")) if isinstance(data, bytes) else ""
    except (LookupError, UnicodeError) as error:
        raise BadInput(f"{origin}: a message is not {charset or 'UTF-8'} text. Save it again.") from error
