"""When a thing without its description, or a description without its thing, is a concept."""

from collections import defaultdict
from itertools import filterfalse

from conceptlens.celf.labelling.things import head, is_imitation, is_property, thing_and_description
from conceptlens.english import lemma
from modeling_common.lexicon import COLOURS

Images = dict[str, set[int]]  # for each phrase
_ONE_SUBJECT = 0.8  # of the images name one and the same thing
_STRAY = 0.2  # of the images that use a description


def settle_bare_words(present: Images, absent: Images, total: int) -> None:
    _drop_strays(present)
    naming: dict[str, list[str]] = defaultdict(list)
    for phrase in filterfalse(is_imitation, present):
        naming[lemma(thing_and_description(phrase)[0] or phrase)].append(phrase)
    images = {key: set().union(*map(present.__getitem__, phrases)) for key, phrases in naming.items()}
    one_subject = any(len(rows) >= _ONE_SUBJECT * total and len(naming[key]) > 1 for key, rows in images.items())
    for key, phrases in naming.items():
        bare = [phrase for phrase in phrases if lemma(phrase) == key]
        name = thing_and_description(max(bare or phrases, key=lambda phrase: len(present[phrase])))[0]
        if not one_subject:  # a "small cat" and a "black cat" make a "cat"
            if name and len(phrases) > 1 and not is_property(name):
                present[name] = images[key]
        elif _is_part([phrase for phrase in phrases if phrase not in bare], present, images[key]):
            for phrase in bare:
                if len(absent.get(phrase, ())) < len(present[phrase]) / 10:  # what is often denied is not in all
                    del present[phrase]
                    absent.pop(phrase, None)


def _is_part(described: list[str], present: Images, images: set[int]) -> bool:
    """Every subject has its parts, so writers mostly name one to tell its colour."""
    coloured = any(word in COLOURS for phrase in described for word in phrase.split())
    return coloured and 2 * len(set().union(*map(present.__getitem__, described))) >= len(images)


def _drop_strays(present: Images) -> None:
    """A word that nearly always describes something, such as "pointed", has lost its noun where it stands alone."""
    using: Images = defaultdict(set)
    for phrase, images in present.items():
        for word in (thing_and_description(phrase)[1] or "").split():
            using[word] |= images
    for word in [word for word in using if word in present and word not in COLOURS and not head(word)]:
        if len(present[word]) < _STRAY * len(using[word]):
            del present[word]
