"""The one place where a user's file becomes text. It lies here because the parsers of native formats need it too."""

import codecs
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

logger = logging.getLogger("conceptlens.datasets")

_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)
_files: ContextVar[set[str] | None] = ContextVar("files", default=None)


@contextmanager
def reading(encoding: str | None = None) -> Iterator[set[str]]:
    """Within the block, text that is not Unicode has this `encoding`. The set gathers the files that are read."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"'{encoding}' is not an encoding. Name one such as cp1251, shift_jis or gbk.") from error
    files: set[str] = set()
    outer = _encoding.set(codecs.lookup(encoding).name if encoding else _encoding.get()), _files.set(files)
    try:
        yield files
    finally:
        _encoding.reset(outer[0])
        _files.reset(outer[1])


def note_read(path: str | Path) -> None:
    if (files := _files.get()) is not None:
        files.add(str(Path(path).absolute()))


def file_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, or else the named encoding, by default Windows-1252. Line ends become "\\n"."""
    from bs4 import UnicodeDammit  # here, so that `--help` does not wait for it

    note_read(path)
    if (content := path.read_bytes()) in _EMPTY:
        return ""
    start = 2 * (content.find(0, 0, 4) >= 2)  # UTF-16 without a mark shows in a Latin letter, which may come second
    unicode, other = json.detect_encoding(content[start:]), _encoding.get() or "cp1252"
    found = UnicodeDammit(content, user_encodings=[unicode, other])
    used = None if found.contains_replacement_characters else found.original_encoding
    marked = found.detector.sniffed_encoding
    if used != (marked or unicode):
        _check_other(path, content, fits=used == other and not marked)
    return str(found.unicode_markup).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _check_other(path: Path, content: bytes, fits: bool) -> None:
    """Refuse what is not Unicode unless its letters can be trusted."""
    named, as_utf8 = _encoding.get(), content.decode("utf-8", "replace")
    if not named and sum(not letter.isascii() for letter in as_utf8) >= 2 * as_utf8.count("\ufffd") > 0:
        line = as_utf8.count("\n", 0, as_utf8.index("\ufffd")) + 1
        raise ValueError(f"'{path}', line {line}: not UTF-8, as other text in it is. Retype it, or give --encoding.")
    if not fits:
        raise ValueError(f"'{path}' is not text in Unicode or {named or 'Windows-1252'}. Name its own with --encoding.")
    if not named:
        logger.warning("'%s' is not UTF-8, and is read as Windows-1252. If letters look wrong, give --encoding.", path)
