"""Reading lists of recordings and of trials: tables with a header, or a folder with a subfolder for each speaker."""

import csv
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streamsv.audio.files import SUFFIXES, Recording
from streamsv.errors import InputError
from streamsv.verify.digits.text import words_of

_SEPARATORS = "\t,;|"
_LABELS = "speaker", "handset", "session", "condition"
_TARGETS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "target"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "nontarget"], False),
}


@dataclass(frozen=True, slots=True)
class Entry:
    """One row. In a list of trials, `speaker` is the claim."""

    recording: Recording
    speaker: str
    handset: str = ""
    session: str = ""
    condition: str = ""
    target: bool | None = None
    text: str = ""
    """Digits, as words with spaces between."""
    sex: str = ""
    caller_sex: str = ""
    consent: str = ""


def by_speaker(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group the entries by speaker, in their order."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.speaker].append(entry)
    return dict(groups)


def read_list(path: Path, channel: int | None = None, digits: bool = False) -> list[Entry]:
    """Read a table or a folder of recordings. Paths are relative to the table, and `text` is read only for `digits`."""
    try:
        entries = list(_from_folder(path, channel) if path.is_dir() else _from_table(path, channel, digits))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a list saved as UTF-8 text: {error}") from error
    if not entries:
        raise InputError(f"{path} lists no recordings")
    return entries


def audio_files(folder: Path) -> list[Path]:
    """List the audio files in and below a folder, leaving out hidden ones."""
    files = (file for file in sorted(folder.rglob("*")) if file.suffix.lower() in SUFFIXES)
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def _from_folder(folder: Path, channel: int | None) -> Iterator[Entry]:
    for file in audio_files(folder):
        if len(parts := file.relative_to(folder).parts) > 1:
            yield Entry(Recording(file, channel=channel), speaker=parts[0])


def _find_header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Find the first line that names `speaker` and `path`, and return its number, its separator and its columns."""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            columns = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator), [])]
            if {"speaker", "path"} <= set(columns):
                if repeated := {name for name in columns if name and columns.count(name) > 1}:
                    raise InputError(f"{path}, line {number}: the column {min(repeated)!r} appears twice")
                return number, separator, columns
    raise InputError(f"{path} has no header naming the columns 'speaker' and 'path', with tabs, commas or semicolons")


def _seconds(column: str, text: str) -> float:
    try:
        seconds = float(text.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{column} must be a number of seconds, not {text!r}")
    return seconds


def _from_table(path: Path, channel: int | None, digits: bool) -> Iterator[Entry]:
    @cache
    def recording(file: str, start: str, end: str) -> Recording:
        first = _seconds("start", start or "0")
        last = _seconds("end", end) if end else None
        if last is not None and last <= first:
            raise InputError(f"the end, {end}, is not after the start")
        return Recording(path.parent / file.replace("\\", "/"), first, last, channel)

    @cache
    def label(text: str) -> str:
        """Read a label, so that two which look the same are the same."""
        return " ".join(unicodedata.normalize("NFC", text).split())

    @cache
    def words(text: str) -> str:
        return " ".join(words_of(text)) if text and digits else ""

    def entry(row: dict[str, str]) -> Entry:
        for column in ("speaker", "path"):
            if not row.get(column):
                raise InputError(f"the {column} is missing")
        if (target := row.get("target", "").lower()) and target not in _TARGETS:
            raise InputError(f"target must be 1 or 0, not {target!r}")
        audio = recording(row["path"], row.get("start", ""), row.get("end", ""))
        speaker, handset, session, condition = (label(row.get(column, "")) for column in _LABELS)
        sex, caller_sex = (row.get(column, "").lower()[:1] for column in ("sex", "caller_sex"))
        text = words(row.get("text", ""))
        consent = label(row.get("consent", ""))
        return Entry(audio, speaker, handset, session, condition, _TARGETS.get(target), text, sex, caller_sex, consent)

    with path.open(encoding="utf-8-sig", newline="") as file:
        header_line, separator, columns = _find_header(path, file)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            try:
                if any(cells[len(columns) :]):
                    raise InputError(f"{len(cells)} cells, but the header has {len(columns)}")
                if any(cells):
                    row = dict(zip(columns, cells, strict=False))
                    if (row.get("speaker", "").lower(), row.get("path", "").lower()) != ("speaker", "path"):
                        yield entry(row)
            except InputError as error:
                raise InputError(f"{path}, line {header_line + reader.line_num}: {error}") from None
