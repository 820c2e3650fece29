"""Bytes to text, whatever program saved them."""

from pathlib import Path

from charset_normalizer import from_bytes


def read_text(path: Path) -> str:
    content = path.read_bytes()
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    # Left to choose among all code pages, detection misreads short Western text.
    match = from_bytes(content, cp_isolation=["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"], threshold=0.5)
    if (best := match.best()) is None:
        raise ValueError(f"'{path}' is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(best)
