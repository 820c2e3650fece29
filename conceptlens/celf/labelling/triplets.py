"""The knowledge-graph prompt of CELF's appendix C, and the parser of its answers."""

import re

from modeling_celf.words import CLOSED_CLASSES, STOP_WORDS, plain_words, with_plurals
from modeling_common.lexicon import NEGATIONS, REGION_WORDS

_INSTRUCTION = (
    "Turn the text below into a knowledge graph, in five steps. "
    "1. Find its entities: nouns or noun phrases for real things or abstract ideas. "
    "2. Find the verbs in the text that connect two entities. "
    "3. Shorten every entity and relation as far as possible, without stop words, but keep negations. "
    "4. Reply with nothing but triplets of the form (head entity, relation, tail entity). "
    '5. If the text states no such fact, reply "None". '
    "The text: "
)
_EXAMPLE = "The picture shows an object with a rough surface, in front of a background with very dim lighting."
_EXAMPLE_ANSWER = "(object, has, rough surface);(background, has, very dim lighting)"
_TRIPLET = re.compile(r"[(\[]([^()\[\],]*),([^()\[\],]*),([^()\[\]]*)[)\]]")
_REGIONS = with_plurals(REGION_WORDS)


def triplet_prompt(caption: str) -> list[dict[str, str]]:
    return [
        {"role": "user", "content": _INSTRUCTION + _EXAMPLE},
        {"role": "assistant", "content": _EXAMPLE_ANSWER},
        {"role": "user", "content": _INSTRUCTION + caption},
    ]


def _words(part: str) -> list[str]:
    return [word.text for word in plain_words(part.replace("_", " ").strip(" '\"")) if word.is_word]


def parse_triplets(answer: str) -> list[str] | None:
    """The phrases of an answer: an empty list for "None", and None for a malformed one."""
    if not (triplets := _TRIPLET.findall(answer)):
        return [] if _words(answer)[:1] == ["none"] else None
    phrases = []
    for head, relation, tail in (map(_words, triplet) for triplet in triplets):
        if all(word in _REGIONS or word in STOP_WORDS for word in head):
            head = []
        if relation and set(relation) <= CLOSED_CLASSES["BE"] | NEGATIONS and set(relation) & CLOSED_CLASSES["BE"]:
            head, tail = [], tail + head  # (crown, is, red)
        if tail and NEGATIONS & set(relation):
            tail = ["no", *tail]
        phrases += [" ".join(words) for words in (head, tail) if words and words != ["none"]]
    return list(dict.fromkeys(phrases))
