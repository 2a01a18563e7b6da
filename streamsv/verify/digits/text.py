"""Strings of digits: as people type them, and drawn at random for a prompt. No error repeats the text."""

import re
import secrets
import unicodedata

from streamsv.errors import InputError

DIGITS = "0123456789"
OH = "oh"
"""Another word for zero."""
MAX_DIGITS = 32
PROMPT_DIGITS = 8

_SEPARATORS = re.compile(r"[\s.,/()\-\u2010-\u2015]+")


def words_of(text: str) -> list[str]:
    """Each of DIGITS, or OH, from text such as `4711`, `4 7 1 1` or `47-11`."""
    words = re.findall(f"{OH}|.", _SEPARATORS.sub("", unicodedata.normalize("NFKC", text).lower()))
    if not all(word == OH or word.isdecimal() for word in words):
        raise InputError("the text may hold only digits, with spaces or punctuation between them")
    if not 0 < len(words) <= MAX_DIGITS:
        raise InputError(f"the text must have 1 to {MAX_DIGITS} digits, not {len(words)}")
    return [word if word == OH else str(int(word)) for word in words]


def digits_of(text: str) -> str:
    return "".join(words_of(text)).replace(OH, "0")


def draw_prompt(wanted: str = "") -> str:
    """As many of the `wanted` digits as fit, in a random order. No digit comes twice running, as that gets slurred."""
    digits = secrets.SystemRandom().sample(wanted, min(len(wanted), PROMPT_DIGITS))
    while len(digits) < PROMPT_DIGITS:
        digits.append(secrets.choice([digit for digit in DIGITS if [digit] != digits[-1:]]))
    return "".join(digits)
