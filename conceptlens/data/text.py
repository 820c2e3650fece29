"""Text and JSON, whatever program saved them."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from conceptlens.messages import InputError, as_our_errors
from dataset_scripts.text import file_text
from modeling_common.limits import MAX_JSON_DEPTH

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def read_text(path: Path) -> str:
    """Stray NULs and a chat's code fence go, and line numbers stay."""
    with as_our_errors():
        text = file_text(path).replace("\0", "").removesuffix("\x1a")
    return re.sub(r"^```\w*[ \t]*$", "", text, flags=re.MULTILINE) if re.match(r"\s*```", text) else text


def filled_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    return [(number, kept) for number, line in enumerate(text.split("\n"), 1) if (kept := line.strip())]


def read_lines(path: Path) -> list[str]:
    return [line for _, line in filled_lines(read_text(path))]


def tidy(text: str) -> str:
    """One spelling for spaces and for accents, which macOS decomposes. Half an emoji, which tokenizers refuse, goes."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode()).replace("\xa0", " ")
    return text.replace("\0", "").strip()


def _depth(text: str) -> int:
    marks = re.sub(r"\\.", "", text).encode(errors="replace").translate(None, _NOT_STRUCTURE)
    codes = np.frombuffer(marks, np.uint8)
    brackets = codes[(codes != ord('"')) & ~np.logical_xor.accumulate(codes == ord('"'))]
    return int(np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum().max(initial=0))


def read_json_values(path: Path) -> list[tuple[int, Any]]:
    """Each value with its first line: one for JSON, and many for JSON Lines, on one line each or indented."""
    text, decoder, gap = read_text(path), json.JSONDecoder(strict=False), re.compile(r"\s*")
    too_deep = f"'{path}' is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit. Flatten it."
    values: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    while (following := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError as error:
            raise InputError(too_deep) from error
        except ValueError as error:
            # A broken line of JSON Lines is noticed only on the next one.
            number = line if values else getattr(error, "lineno", line)
            cause = getattr(error, "msg", error)
            raise InputError(f"'{path}', line {number}: not valid JSON ({cause}). Check commas and quotes.") from error
        values.append((line, value))
    if _depth(text) > MAX_JSON_DEPTH:
        raise InputError(too_deep)
    return values


def read_json(path: Path) -> Any:
    values = read_json_values(path)
    if len(values) != 1:
        cause = f", line {values[1][0]}: text follows the end of the JSON" if values else " is empty"
        raise InputError(f"'{path}'{cause}. It must hold one JSON document.")
    return values[0][1]
