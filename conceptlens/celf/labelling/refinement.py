"""What a whole captioned set shows about its pseudo-labels, and no single caption can."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations, pairwise

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from conceptlens.celf.labelling.things import head
from conceptlens.english import english_lexicon, lemma
from modeling_celf.denials import Stances
from modeling_celf.tagging import NOUNS, Tagger
from modeling_celf.word_graph import PhraseStatistics, gap_between, is_content, part_of_speech
from modeling_celf.words import Phrase, Word, plain_words, with_plurals

_LEAST_SUPPORT = 20
_DESCRIBED_SHARE = 0.5
_OWNER_SHARE = 0.25  # parts are described too ("the wings are"), but seldom have things
_SUBJECT_COVERAGE = 0.8
_GROUNDING_SUPPORT = 100  # with fewer images, a probe misses concepts that are there
_GROUNDED_AUC = 0.67


def subject_words(captions: Sequence[Sequence[Word]]) -> list[str]:
    """The nouns that the captions are about: "bird" where nearly all read "a bird with ..." or "this bird has ...".

    In CELF's triplets these are heads, not concepts. A set of varied scenes has none, since its described nouns
    together cover too few captions.
    """
    tagger = Tagger(english_lexicon())
    mentions: Counter[str] = Counter()
    described: Counter[str] = Counter()
    owners: Counter[str] = Counter()
    nouns_of = []
    for words in captions:
        tags, texts = [*tagger.tag(list(words)), "STOP", "STOP"], [*(word.text for word in words), ""]
        heads = [i for i in range(len(words)) if tags[i] in NOUNS and tags[i + 1] not in NOUNS]
        for i in heads:
            verb = i + 1 + (tags[i + 1] == "REL")
            has = tags[verb] == "HAVE" or texts[i + 1] == "with"
            mentions[texts[i]] += 1
            owners[texts[i]] += has
            described[texts[i]] += has or (tags[verb] == "BE" and tags[verb + 1] != "ING")
        nouns_of.append({texts[i] for i in heads})
    subjects = {
        noun
        for noun, count in mentions.items()
        if count >= _LEAST_SUPPORT
        and described[noun] >= _DESCRIBED_SHARE * count
        and owners[noun] >= _OWNER_SHARE * count
    }
    covered = sum(bool(nouns & subjects) for nouns in nouns_of)
    return sorted(subjects) if covered >= _SUBJECT_COVERAGE * len(captions) else []


def grounding(
    embeddings: np.ndarray, phrases_of: Sequence[set[str]], most: int = 2000
) -> dict[str, tuple[float, float]]:
    """How well images predict each common phrase: its leave-one-out AUC, and that figure's standard error."""
    counts = Counter(phrase for phrases in phrases_of for phrase in sorted(phrases))
    common = [p for p, count in counts.most_common(most) if min(count, len(phrases_of) - count) >= _GROUNDING_SUPPORT]
    if not common:
        return {}
    said = np.array([[phrase in phrases for phrase in common] for phrases in phrases_of], dtype=np.float32)
    features = (embeddings - embeddings.mean(0)) / (embeddings.std(0) + 1e-6)
    ridge = RidgeCV([features.shape[1] * 2.0], fit_intercept=False, store_cv_results=True, scoring="r2")
    held_out = ridge.fit(features, said - said.mean(0)).cv_results_.reshape(said.shape)
    return {
        phrase: (roc_auc_score(truth, guess), float(np.sqrt(len(truth) / (12 * truth.sum() * (1 - truth).sum()))))
        for phrase, truth, guess in zip(common, said.T, held_out.T, strict=True)
    }


def ungrounded_phrases(embeddings: np.ndarray, phrases_of: Sequence[set[str]]) -> list[str]:
    """Common phrases that surely do not depend on the image, such as a writer's stock remarks."""
    found = grounding(embeddings, phrases_of)
    blind = sorted(phrase for phrase, (auc, error) in found.items() if auc + 1.64 * error < _GROUNDED_AUC)
    # If most phrases fail, it is the backbone that cannot see this field. So too for a faint grade of what it sees.
    seen = {head(phrase) for phrase in found if phrase not in blind} - {None}
    is_grade = {phrase for phrase in blind if head(phrase) in seen and head(phrase) != phrase}
    return [phrase for phrase in blind if phrase not in is_grade] if 3 * len(blind) <= len(found) else []


def phrase_statistics(
    examples: Iterable[tuple[Hashable, Sequence[Word], Sequence[Phrase]]], region_words: Iterable[str], min_images: int
) -> PhraseStatistics:
    """Count which words form phrases, from (image, words, pseudo-labels). Rare pairs stay out of the model."""
    regions = with_plurals(region_words)
    tables: dict[str, dict[str, list[int]]] = {
        name: defaultdict(lambda: [0, 0]) for name in ("neighbours", "gaps", "co_occurrence")
    }
    images: dict[tuple[str, str], set[Hashable]] = defaultdict(set)

    def count(table: str, key: str, joined: bool, image: Hashable) -> None:
        tables[table][key][0] += joined
        tables[table][key][1] += 1
        if len(images[table, key]) < min_images:
            images[table, key].add(image)

    for image, words, phrases in examples:
        together = {pair for phrase in phrases for pair in combinations(sorted(phrase.words), 2)}
        positions = sorted({i for phrase in phrases for i in phrase.words if is_content(words[i], regions)})
        for first, second in pairwise(positions):
            if (gap := gap_between(words, first, second)) is not None:
                joined = (first, second) in together
                count("gaps", gap, joined, image)
                count("neighbours", f"{words[first].text}|{gap}|{words[second].text}", joined, image)
        for index, first in enumerate(positions):
            for second in positions[index + 1 : index + 5]:
                key = "|".join(sorted((words[first].text, words[second].text)))
                count("co_occurrence", key, (first, second) in together, image)

    def kept(name: str) -> dict[str, list[int]]:
        shared = [(key, counts) for key, counts in tables[name].items() if len(images[name, key]) >= min_images]
        return dict(sorted(shared, key=lambda item: -item[1][1])[:100_000])  # keeps the slim form small

    return PhraseStatistics(**{name: kept(name) for name in tables})


def word_use(
    examples: Iterable[tuple[Hashable, Sequence[Word], Sequence[Phrase]]],
    region_words: Iterable[str],
    min_images: int,
    blocklist: Iterable[str] = (),
) -> dict[str, list[int]]:
    """How often each word and each part of speech is in a phrase, and is seen. Rare and blocked words stay out."""
    regions, hidden = with_plurals(region_words), {lemma(w.text) for text in blocklist for w in plain_words(text)}
    counts: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    images: dict[str, set[Hashable]] = defaultdict(set)
    for image, words, phrases in examples:
        inside, tags = {at for phrase in phrases for at in phrase.words}, Stances(words, english_lexicon()).tags
        for at, word in enumerate(words):
            if phrases and is_content(word, regions) and lemma(word.text) not in hidden:
                for key in (word.text, part_of_speech(tags[at])):
                    counts[key] = [counts[key][0] + (at in inside), counts[key][1] + 1]
                    if len(images[key]) < min_images:
                        images[key].add(image)
    return {key: counts[key] for key in sorted(counts) if len(images[key]) >= min_images}
