"""A list of concepts as people type it."""

import re

from modeling_localizer.concept_grammar import COLOUR, parse_concept

_QUOTED = r'(?<!\w)["“][^"“”]*["”]'
# The "and" of "black and white dog" joins no concepts.
WHOLE = rf"{_QUOTED}|\b(?i:{COLOUR}) (?:and|&) (?i:{COLOUR})\b"
_ENTRY = re.compile(rf"(?:{_QUOTED}|[^,;\n\uff0c\uff1b\u3001])+")
_SENTENCE_END = re.compile(r"(?<=\w{3})(?<!\b(?i:mrs|var|spp))\. ")  # shorter words are mostly abbreviations
_JOINT = re.compile(rf"({WHOLE})|(?:^| )(?i:and|or|&) ")


def dotted_entries(text: str) -> list[str]:
    """The concepts of "cat . dog ." or "a cat. a dog.", as Grounding DINO takes them. "St. Bernard" has none."""
    text = " ".join(text.split())
    if len(_ENTRY.findall(text)) != 1 or '"' in text:
        return []
    entries = re.split(r" \.(?: |$)", text)
    if len(entries) == 1 and text.endswith("."):
        entries = _SENTENCE_END.split(text)
    entries = list(filter(None, (entry.removesuffix(".").strip() for entry in entries)))
    return entries if entries[1:] or text.endswith(" .") else []


def typed_entries(text: str) -> list[str]:
    """What stands between commas, semicolons or line breaks, unless those are within quotation marks."""
    entries = list(filter(None, (" ".join(entry.split()) for entry in _ENTRY.findall(text))))
    return (len(entries) == 1 and dotted_entries(text)) or entries


def conjuncts(entry: str) -> list[str]:
    """The concepts that "and" or "or" joins in one of those. "cat and no dog" and "red and striped hat" are one."""
    parse = parse_concept(entry)
    if parse.negated or parse.affirmed[0].attributes[1:]:
        return [entry]
    return typed_entries(_JOINT.sub(lambda found: found[1] or ",", entry))
