"""Strings of digits: as people type them, and drawn at random for a prompt. No error repeats the text."""

import random
import re
import unicodedata

from streamsv.errors import InputError

DIGITS = "0123456789"
OH = "oh"
"""Another word for zero."""
MAX_DIGITS = 32
PROMPT_DIGITS = 8

_SEPARATORS = re.compile(r"[\s.,/()\-\u2010-\u2015]+")


def words_of(text: str) -> list[str]:
    """Return each word, one of DIGITS or OH, in text such as `4711`, `4 7 1 1` or `47-11`."""
    words = re.findall(f"{OH}|.", _SEPARATORS.sub("", unicodedata.normalize("NFKC", text).lower()))
    if not all(word == OH or word.isdecimal() for word in words):
        raise InputError("the text may hold only digits, with spaces or punctuation between them")
    if not 0 < len(words) <= MAX_DIGITS:
        raise InputError(f"the text must have 1 to {MAX_DIGITS} digits, not {len(words)}")
    return [word if word == OH else str(int(word)) for word in words]


def digits_of(text: str) -> str:
    """Return the bare digits in a text that `words_of` can read."""
    return "".join(words_of(text)).replace(OH, "0")


def seconds_allowed(text: str) -> float:
    """Say how long a caller has to say these digits."""
    return 10 + 1.5 * len(text)


def draw_prompt(wanted: str = "", rng: random.Random | None = None) -> str:
    """Draw digits with as many of those `wanted` as fit. None comes twice running, as that gets slurred.

    With no `rng`, they come from the system's secure generator.
    """
    rng = rng or random.SystemRandom()
    digits = rng.sample(wanted, min(len(wanted), PROMPT_DIGITS))
    while len(digits) < PROMPT_DIGITS:
        digits.append(rng.choice([digit for digit in DIGITS if [digit] != digits[-1:]]))
    return "".join(digits)
