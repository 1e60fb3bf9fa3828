"""Marks of a broken tokenizer or of stray tokens, which a lenient metric reads past."""

import re
import unicodedata

SCRIPT = "script:"
"""Starts the mark of a writing system that the question does not use."""

_WINDOWS_1252 = bytes(range(0x80, 0xA0)).decode("cp1252", errors="ignore")
_BYTE_MARKS = re.compile(
    # Byte-level BPE's space and line break, where Maltese, which has these capitals, would not put them.
    r"(?<=[a-z0-9.,:=#])[ĠĊ]|[ĠĊ](?=[0-9#]|[A-Z][a-z])|ĊĊ"
    # SentencePiece's space and bytes.
    r"|▁(?=\w)|<0x[0-9A-F]{2}>"
    # A token limit can cut the last character in two.
    r"|\ufffd(?!\ufffd*\s*$)"
    # UTF-8 that was read as Latin-1 or Windows-1252, or left in byte-level BPE's alphabet.
    rf"|[ÂÃ][\x80-\xbf{_WINDOWS_1252}]|â[€Ģ]|[à-ï][\x80-\x9f\xa1-\xbfĢ-Ń]{{2}}"
    r"|[\x00-\x08]"
)
_CONTROL_TOKENS = re.compile(
    r"<\|\w+\|>|<\uff5c[\w▁]+\uff5c>|</s>|<(?:eos|bos|pad|unk|end_of_turn|start_of_turn)>|\[/INST\]"
)
_TEX_COMMAND = re.compile(r"\\[A-Za-z]+")
_LONG_WORD = re.compile(r"[a-z]{12}")
_WORD_START = re.compile(r"\s[A-Za-z]")
_NOT_LETTERS = re.compile(r"[^A-Za-z]+")
# English has a space every 5 letters, and Finnish every 8.
_MOST_LETTERS_A_WORD = 15
# Names, code and mathematics bring these into text of any language.
_AT_HOME_ANYWHERE = {"LATIN", "GREEK", "MODIFIER", "CARON"}


def marks(text: str, given: str) -> set[str]:
    """What `text` shows and `given`, the question with its model answer, does not."""
    found = {f"{SCRIPT}{script}" for script in _scripts(text)}
    if found:
        found -= {f"{SCRIPT}{script}" for script in _scripts(given)}
    if any(token not in given for token in _CONTROL_TOKENS.findall(text)):
        found.add("control_tokens")
    if any(mark not in given for mark in _BYTE_MARKS.findall(_CONTROL_TOKENS.sub(" ", text))):
        found.add("byte_marks")
    elif _lacks_spaces(text) and not _lacks_spaces(given):
        found.add("no_spaces")
    return found


def _scripts(text: str) -> set[str]:
    # Letters such as the double-struck R are styled forms of others, and belong to no script.
    letters = (c for c in set(text) if c.isalpha() and unicodedata.is_normalized("NFKC", c))
    return {re.split("[ -]", unicodedata.name(c, "LATIN"))[0] for c in letters} - _AT_HOME_ANYWHERE


def _lacks_spaces(text: str) -> bool:
    """Only Latin letters count, since Chinese and Thai rightly have none."""
    prose = _TEX_COMMAND.sub("", text).strip()
    if not _LONG_WORD.search(prose):
        return False
    letters = len(_NOT_LETTERS.sub("", prose))
    return 4 * letters > len(prose) and letters > _MOST_LETTERS_A_WORD * (len(_WORD_START.findall(prose)) + 1)
