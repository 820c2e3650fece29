"""What labels and answers mean, worked out once from all the judged photos."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from conceptlens.auditing.cases import Case, labels_of
from conceptlens.auditing.numbering import Numbering, choose_numberings, listed_numberings
from conceptlens.data.class_lists import ClassList
from conceptlens.data.predictions import Answer
from conceptlens.probing.binary import Scale, find_one_score, find_positive_confidence
from conceptlens.probing.classes import require_answers, require_numbers, spellings


def likeliest_labels(cases: Sequence[Case], classes: ClassList) -> list[str]:
    """The classes that the labels stand for, as far as that is known before any answer."""
    written = {classes.ids.get(label, label) for label in labels_of(cases)}
    return sorted(set(map(listed_numberings(written, classes, "labels")[0], written)))


class Interpretation:
    """Puts labels and answers into the same names. `source` is "table", "function" or "model"."""

    def __init__(self, cases: Sequence[Case], classes: ClassList, source: str, notes: list[str]) -> None:
        self._ids, self._classes = classes.ids, classes.names
        self._of_labels = self._of_predictions = Numbering()
        self._reversed: tuple[str, Scale] | None = None
        written = {self.label(case.label) for case in cases}
        judged = [case for case in cases if case.judged]
        answers = [case.answer for case in judged]

        self._one_score = None if source == "model" else find_one_score(answers, written, classes.names)
        notes += [self._one_score.note] if self._one_score else []
        if source == "table" and classes and not classes.ids and not self._one_score:
            require_numbers([*written, *(answer.label or "" for answer in answers)])
        pairs = Counter((self.label(case.label), self._decided(case.answer).label or "") for case in judged)
        has_scores = source != "table" and any(answer.confidence is not None for answer in answers)
        are_names = bool(self._one_score) or has_scores or source == "model"
        self._of_labels, self._of_predictions = choose_numberings(pairs, written, classes, are_names, notes)

        self.labels = sorted({self.label(case.label) for case in cases})
        given = {self._of_predictions(self._decided(case.answer).label or "") for case in cases}
        self._spelt = spellings(self.labels, {*given, *classes.names} - {""})
        answers = list(map(self.answer, answers))
        require_answers(self.labels, sorted({answer.label or "" for answer in answers}))
        if source == "table" and not self._one_score:
            self._reversed = find_positive_confidence(answers, self.labels)
        if self._reversed:
            notes.append(f"A low confidence beside '{self._reversed[0]}' is taken as the other class's probability.")

    def __repr__(self) -> str:
        """All that decides what it makes of a classifier's output."""
        return repr((self._one_score, self._of_predictions, sorted(self._ids.items()), self.labels))

    def label(self, written: str) -> str:
        return self._of_labels(self._ids.get(written, written))

    def _decided(self, given: Answer) -> Answer:
        if not self._one_score:
            return given._replace(label=given.label and self._ids.get(given.label, given.label))
        both = self._one_score.probabilities(given)
        return Answer(*max(both.items(), key=lambda pair: pair[1], default=(None, None)))

    def _named(self, given: str) -> str:
        name = self._of_predictions(given)
        return self._spelt.get(name, name)

    def answer(self, given: Answer) -> Answer:
        name, confidence = self._decided(given)
        name = name and self._named(name)
        if self._reversed and confidence is not None:
            negative, scale = self._reversed
            confidence = 1 - scale(confidence) if name == negative else scale(confidence)
        return Answer(name, confidence)

    def case(self, case: Case) -> Case:
        return replace(case, label=self.label(case.label), answer=self.answer(case.answer))

    def probabilities(self, output: Mapping[str, float]) -> dict[str, float]:
        """Each label's, from all that the classifier gave for a photo."""
        if self._one_score:
            output = self._one_score.probabilities(Answer(*next(iter(output.items()))))
        names = {given: self._of_predictions(self._ids.get(given, given)) for given in output}
        spelt = self._spelt if self._classes else spellings(self.labels, names.values())
        summed = defaultdict[str, float](float)
        for given, score in output.items():
            summed[spelt.get(names[given], names[given])] += score if 0 <= score <= 1 else 1  # a lone logit
        return summed
