"""What all cards share: front matter, text that stays text, the usage's address, and knowing ours from the user's."""

import hashlib
import html
import logging
import re
from pathlib import Path
from typing import Any

import yaml

from modeling_common.errors import InputError

logger = logging.getLogger("conceptlens.hub")

CARD = "README.md"
SOURCE_LINE = 'source = "{}"  # a folder or a Hub id'
_SOURCE = re.compile(r"^source = .*  # a folder or a Hub id", re.MULTILINE)
_SEAL = "\n<!-- conceptlens rewrites this card until you edit it. {} -->\n"
_FRONT_MATTER = re.compile(r"\s*---\n(.*?\n)---(?:\n|\Z)", re.DOTALL)


def read_card(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def split_card(card: str) -> tuple[dict[str, Any], str]:
    """A card's metadata and its text."""
    if not (found := _FRONT_MATTER.match(card)):
        return {}, card
    try:
        return dict(yaml.safe_load(found[1]) or {}), card[found.end() :]
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"The block between the --- lines of {CARD} is not valid YAML. Mend it: {error}") from error


def join_card(metadata: dict[str, Any], text: str) -> str:
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n{text}"


def as_text(value: Any) -> str:
    """A user's value on one line of Markdown, where it makes no markup, link or table cell."""
    words = f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else " ".join(str(value).split())
    words = words.encode(errors="replace").decode()
    return html.escape(re.sub(r"[\\`*_\[\]|~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", words), quote=False)


def addressed(card: str, source: str) -> str:
    """The card with its usage pointed at `source`."""
    return _SOURCE.sub(SOURCE_LINE.format(source), card)


def sealed(card: str) -> str:
    """The card with a hash of itself, which a new address does not change."""
    return card + _SEAL.format(hashlib.sha256(addressed(card, "").encode()).hexdigest()[:16])


def users_card(folder: Path) -> str | None:
    """The folder's card, if the user wrote or edited it."""
    if not (folder / CARD).is_file():
        return None
    card = read_card(folder / CARD)
    return None if card == sealed(card.rpartition("\n<!--")[0]) else card


def spared_card(folder: str | Path) -> list[str]:
    """What `staged` is to spare: the folder's card, if it is the user's."""
    if users_card(Path(folder)) is None:
        return []
    logger.warning("'%s' is yours, so it stays. Check its figures, or delete it to renew it.", Path(folder, CARD))
    return [CARD]
