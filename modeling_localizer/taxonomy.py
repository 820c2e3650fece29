"""The built-in words, and which of them are kinds of which."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from modeling_common.lexicon import is_plural, singulars, with_article

CATEGORY = "category"  # the kind of a word that only the taxonomy has, such as "mammal"
_TAXONOMY = "taxonomy"


class Relatives(NamedTuple):
    """Numbers of words. What is `narrower` speaks for a word, and its `siblings` speak against it."""

    narrower: tuple[int, ...] = ()
    siblings: tuple[int, ...] = ()


class Taxonomy:
    """Read from lines of comma-separated words, under headings that give their kind: "[thing]", "[part]" and so on.

    Under "[taxonomy]", "animal, pet: dog, puppy | cat" makes dogs and cats kinds of animal that exclude each other.
    """

    def __init__(self, lines: Sequence[str]) -> None:
        self.kinds: dict[str, str] = {}
        self._nodes: dict[str, str] = {}  # each word's first name, as "dog" is for "puppy"
        self._parents: dict[str, str] = {}
        heading = ""
        for line in lines:
            if line.startswith("["):
                heading = line.strip("[]")
            elif heading == _TAXONOMY:
                self._read_kinds(line)
            else:
                self.kinds |= dict.fromkeys(line.split(", "), heading)
        self.kinds |= {word: CATEGORY for word in self._nodes if word not in self.kinds}
        self.words = list(self.kinds)
        self._numbers = {word.casefold(): number for number, word in enumerate(self.words)}
        self._paths = [self._path(self._nodes.get(word, word)) for word in self.words]
        self.roots = [self._numbers[path[0].casefold()] for path in self._paths]  # words with one root are a family
        self._families = defaultdict[int, list[int]](list)
        for number, root in enumerate(self.roots):
            self._families[root].append(number)
        self._relatives: dict[int, Relatives] = {}
        self._of_kinds: dict[tuple[str, ...], list[int]] = {}

    def _read_kinds(self, line: str) -> None:
        head, kinds = line.split(": ")
        parent, *children = (group.split(", ") for group in [head, *kinds.split(" | ")])
        for names in (parent, *children):
            self._nodes |= dict.fromkeys(names, names[0])
        self._parents |= {names[0]: parent[0] for names in children}

    def _path(self, node: str) -> tuple[str, ...]:
        """From the broadest word down to this one."""
        return (*self._path(self._parents[node]), node) if node in self._parents else (node,)

    def number(self, text: str) -> int | None:
        """Of the word that a text is, in either number, in any letter case and with any article."""
        words = text.casefold().replace("_", " ").strip(' "“”').split() or [""]
        *before, last = words[1:] if words[1:] and words[0] in ("a", "an", "the") else words
        forms = (" ".join([*before, form]) for form in (last, *singulars(last), f"{last}s"))
        return next((self._numbers[form] for form in forms if form in self._numbers), None)

    def kind(self, text: str) -> str | None:
        number = self.number(text)
        return None if number is None else self.kinds[self.words[number]]

    def of_kinds(self, kinds: tuple[str, ...]) -> list[int]:
        if kinds not in self._of_kinds:
            self._of_kinds[kinds] = [number for number, kind in enumerate(self.kinds.values()) if kind in kinds]
        return self._of_kinds[kinds]

    def relatives(self, number: int) -> Relatives:
        if number not in self._relatives:
            path, narrower, siblings = self._paths[number], [], []
            for other in self._families[self.roots[number]]:
                shared = min(len(path), len(self._paths[other]))
                if path[:shared] != self._paths[other][:shared]:
                    siblings.append(other)
                elif shared == len(path) and self.words[number] == path[-1]:
                    narrower.append(other)
            self._relatives[number] = Relatives(tuple(narrower), tuple(siblings))
        return self._relatives[number]

    def common_kind(self, numbers: Sequence[int]) -> int:
        """The narrowest word that some words of one family are all kinds of: "songbird" for a finch and a sparrow."""
        levels = zip(*(self._paths[number] for number in numbers), strict=False)
        shared = [nodes[0] for nodes in levels if len(set(nodes)) == 1]
        return self._numbers[shared[-1].casefold()]

    def plain_name(self, sibling: int, of: int) -> int:
        """The broadest everyday name that tells a sibling from a word: "cat" for "Siamese cat", beside "dog"."""
        own = [node for node in self._paths[sibling] if node not in self._paths[of]]
        return self._numbers[next((node for node in own if self.kinds[node] != CATEGORY), own[-1]).casefold()]

    def pointed_at(self, number: int, is_sure: bool) -> str:
        """As in "that is a cat"."""
        word = self.words[number]
        pronoun, verb = ("those", "are") if is_plural(word) else ("that", "is")
        return f"{pronoun} {verb if is_sure else 'may be'} {with_article(word)}"


@lru_cache(maxsize=4)
def read_taxonomy(lines: tuple[str, ...]) -> Taxonomy:
    return Taxonomy(lines)
