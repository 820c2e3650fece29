"""A list of concepts as people type it."""

import re

from modeling_chili.colours import COLOURS
from modeling_chili.wording import read

_QUOTED, _COLOUR = r'["“][^"“”]*["”]', "|".join([*COLOURS, "gray"])
# The "and" of "black and white dog" joins no concepts.
WHOLE = rf"{_QUOTED}|\b(?i:{_COLOUR}) (?:and|&) (?i:{_COLOUR})\b"
_ENTRY = re.compile(rf"(?:{_QUOTED}|[^,;\n\uff0c\uff1b\u3001])+")
_JOINT = re.compile(rf"({WHOLE})|(?:^| )(?i:and|or|&) ")


def typed_entries(text: str) -> list[str]:
    """What stands between commas, semicolons or line breaks, unless those are within quotation marks."""
    return list(filter(None, (" ".join(entry.split()) for entry in _ENTRY.findall(text))))


def conjuncts(entry: str) -> list[str]:
    """The concepts that "and" or "or" joins in one of those. "cat and no dog" and "red and striped hat" are one."""
    if (reading := read(entry)).denied or reading.shown[0].descriptions[1:]:
        return [entry]
    return typed_entries(_JOINT.sub(lambda found: found[1] or ",", entry))
