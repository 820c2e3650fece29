"""Captions for a row's concepts: from a seeded grammar, or from an LLM prompted as in appendix A.2."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dataset_scripts.cmnist import phrases
from dataset_scripts.cmnist.recipe import Recipe
from dataset_scripts.cmnist.render import Step

Chat = Callable[[list[dict[str, str]]], str]

_SYSTEM = (
    "You write one very plain description of a picture of a digit or a shape, called the object, from the "
    "characteristics that the user lists. For instance, given green, significant saturation, small size and minor "
    "translation to left, you might answer: The image shows a small green digit, highly saturated and moved a "
    "little to the left."
)
_USER = (
    "Describe, in a simple way, an image of {object}. The {noun} itself has these characteristics: {on_object}. "
    "The background has these: {behind}."
)


class _Clause(NamedTuple):
    """The ways in which a caption can say one concept."""

    predicate: str
    bare: str | None  # the noun phrase alone, where it can follow "with"
    adjective: str | None  # where it can stand before the noun


def llm_caption(chat: Chat, noun: str, steps: Sequence[Step]) -> str:
    on_object, behind = (
        ", ".join(step.concept for step in steps if step.target == target) or "none"
        for target in ("object", "background")
    )
    request = _USER.format(object=_article(noun), noun=noun, on_object=on_object, behind=behind)
    answer = chat([{"role": "system", "content": _SYSTEM}, {"role": "user", "content": request}])
    if not isinstance(answer, str) or not answer.strip():
        raise ValueError(f"The LLM gave no caption for: {request} Use another model, or the default grammar.")
    return " ".join(answer.split())


def grammar_caption(
    noun: str, steps: Sequence[Step], recipe: Recipe, held_out: bool, rng: random.Random
) -> tuple[str, list[dict[str, Any]]]:
    """The caption, and for each concept that it mentions the words used."""

    def pick(phrasings: phrases.Phrasings) -> str:
        return rng.choice(phrasings[held_out].split("|"))

    clauses: dict[str, list[_Clause]] = {"object": [], "background": []}
    mentions = []
    for step in rng.sample(list(steps), len(steps)):
        draw = rng.random()  # one draw for both, so that each rate is a share of all true concepts
        if draw < recipe.omit_rate:
            continue
        synonym = draw < recipe.omit_rate + recipe.synonym_rate and step.concept in phrases.SYNONYMS
        words = pick(phrases.SYNONYMS[step.concept]) if synonym else step.concept
        if not synonym:
            predicate = pick(phrases.LITERAL[step.name]).format(words, a=_article(words))
            if step.name == "colour":
                clause = _Clause(predicate, f"{_article(words)} color", words)
            else:
                uncounted = step.name in ("saturation", "brightness", "thickness")
                clause = _Clause(predicate, words if uncounted else _article(words), None)
        elif words.startswith("+"):
            words = words[1:]
            clause = _Clause(pick(phrases.NOUN).format(words), words, None)
        else:
            clause = _Clause(pick(phrases.ADJECTIVE).format(words), None, None if " " in words else words)
        clauses[step.target].append(clause)
        mentions.append({"concept": step.concept, "phrase": words, "synonym": synonym})

    noun = pick(phrases.DIGIT) if noun == "digit" else noun
    sentences = _about_object(noun, clauses["object"], pick, held_out, rng)
    if behind := clauses["background"]:
        subject = pick(phrases.BACKGROUND_LINKS if rng.random() < 0.3 else phrases.BACKGROUND_SUBJECTS)
        sentences.append(f"{subject} {_predicates(behind)}.")
    if rng.random() < recipe.filler_rate:
        empty = all(step.target == "object" for step in steps)
        sentences.append(pick(phrases.EMPTY_BACKGROUND if empty and rng.random() < 0.7 else phrases.FILLER))
    return " ".join(sentences), mentions


def _about_object(
    noun: str, clauses: list[_Clause], pick: Callable[[phrases.Phrasings], str], held_out: bool, rng: random.Random
) -> list[str]:
    named = noun
    leading = next((clause for clause in clauses if clause.adjective), None)
    if leading and rng.random() < 0.4:
        named, clauses = f"{leading.adjective} {noun}", [clause for clause in clauses if clause is not leading]
    cut = rng.randint(2, 3)
    first, rest = clauses[:cut], clauses[cut:]
    opening = pick(phrases.OPENERS).format(_article(named))
    if first and all(clause.bare for clause in first) and rng.random() < 0.5:
        opening += f" {'showing' if held_out else 'with'} {_listed([str(clause.bare) for clause in first])}"
    elif first:
        opening += f"{', which' if held_out else ' that'} {_predicates(first)}"
    sentences = [f"{opening}."]
    if rest:
        subject = pick(phrases.OBJECT_SUBJECTS).format(noun)
        sentences.append(f"{subject} {_predicates(rest)}.".replace("It also is ", "It is also "))
    return sentences


def _predicates(clauses: list[_Clause]) -> str:
    verb = clauses[0].predicate.split()[0]
    if verb in ("has", "displays", "exhibits") and all(c.predicate == f"{verb} {c.bare}" for c in clauses):
        return f"{verb} {_listed([str(clause.bare) for clause in clauses])}"
    return _listed([clause.predicate for clause in clauses])


def _listed(items: list[str]) -> str:
    return " and ".join(items) if len(items) < 3 else f"{', '.join(items[:-1])}, and {items[-1]}"


def _article(words: str) -> str:
    if words.startswith("both "):
        return f"{words}s"  # "both horizontal and vertical flips"
    return f"{'an' if words[0].lower() in 'aeiou' else 'a'} {words}"
