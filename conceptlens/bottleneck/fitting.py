"""Fitting a classifier, and judging it: beside a linear probe, and by whether its reasons are true."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from conceptlens.bottleneck.assembling import assembled
from conceptlens.bottleneck.choice import ClassifierOptions, Fit, Fitter
from conceptlens.bottleneck.concepts import answered_accuracies
from conceptlens.bottleneck.examples import choose_examples
from conceptlens.bottleneck.labels import LabelledData
from conceptlens.bottleneck.training import Recipe, fit_head
from conceptlens.encoding import Scorer
from conceptlens.localization.learning.mentions import Mentions
from conceptlens.measures.classification import classification_figures
from conceptlens.measures.reasons import reason_figures
from conceptlens.messages import logger
from conceptlens.storage.workspace import Facts
from modeling_chili import ChiliClassifier
from modeling_chili.modeling_bottleneck import decide

REASONS = 5  # for each predicted class, as the pipeline lists by default
_WORTH_TRADING = 0.02  # of balanced accuracy
_QUICK = 2e8  # photos × concepts × classes, up to which further heads are fitted for comparison


def stated_reasons(model: ChiliClassifier, scores: torch.Tensor) -> list[list[int]]:
    """For each photo the columns of the concepts that it is said to have, among the reasons for its predictions."""
    stated = []
    for row, predicted in zip(scores, model.classify(scores).predicted, strict=True):
        labels = predicted.nonzero()[:, 0].tolist()
        pairs = ((label, at) for label in labels for at, gain in model.reasons(row, label, REASONS) if gain > 0)
        stated.append(list(dict.fromkeys(at for label, at in pairs if not model.describe(row, label, at)["absent"])))
    return stated


def _truth_of_reasons(model: ChiliClassifier, fit: Fit, mentions: Mentions) -> Facts | None:
    """By what is said of the test photos, of which nothing was learnt. Nobody says anything of visual concepts."""
    concepts = fit.recipe.concepts
    said = mentions.where(test=True).among(fit.inputs.scores.photos, fit.recipe.words)
    if not len(said.rows):
        return None
    stated = [[concepts[at] for at in row] for row in stated_reasons(model, fit.scores[said.rows])]
    affirmed = [{concepts[at] for at, share in row.items() if share > 0} for row in said.shares]
    return reason_figures(stated, affirmed, set(fit.recipe.words))


def _by_answers(model: ChiliClassifier, scores: torch.Tensor, answers: Mapping[int, Mapping[int, bool]]) -> Facts:
    """How many reasons in answered photos the answers confirm. No detector saw the photo that it is asked of."""
    rows = sorted({row for said in answers.values() for row in said})
    pairs = zip(rows, stated_reasons(model, scores[rows]), strict=True)
    judged = [answers[at][row] for row, stated in pairs for at in stated if row in answers.get(at, ())]
    return {"images": len(rows), "judged": len(judged), "true": sum(judged) / len(judged) if judged else None}


def _trade(fitter: Fitter, fit: Fit) -> list[Facts]:
    """Where the default head costs accuracy, what other heads reach on the validation folds."""
    recipe, training = fit.recipe, fitter.training
    if not fit.inputs.detectors or recipe.dense or fitter.probe.held_out - fit.head.chosen.held_out < _WORTH_TRADING:
        return []
    heads, wider = {"": fit.head}, 3 * (fit.head.per_class or 0)
    if recipe.usable_words and training.targets.numel() * len(recipe.concepts) <= _QUICK:
        recipes = {
            f"--concepts-per-class {wider}": replace(recipe, per_class=wider),
            "--dense --keep-weak": Recipe(recipe.words, dense=True),
        }
        heads |= {flags: fit_head(training, fit.inputs, other, fitter.mentions) for flags, other in recipes.items()}
    rows = [
        (flags, head.chosen, head.chosen.head.weight.count_nonzero(1).float().mean().item())
        for flags, head in heads.items()
    ]
    return [
        {"flags": flags, "balanced_accuracy": chosen.held_out, "concepts_per_class": used}
        for flags, chosen, used in [*rows, (None, fitter.probe, None)]
    ]


def _figures(labelled: LabelledData, logits: torch.Tensor, thresholds: torch.Tensor) -> Facts:
    probabilities, said = decide(logits.cpu(), thresholds.cpu(), labelled.multi_label)
    test = labelled.where(test=True)
    return classification_figures(labelled.classes, test, probabilities.numpy(), said.numpy(), labelled.multi_label)


def _stated(model: ChiliClassifier, scores: torch.Tensor) -> Facts:
    """How many photos get a reason, and how many reasons of each footing a photo gets."""
    stated = stated_reasons(model, scores)
    counts = Counter(model.footing(column)["footing"] for columns in stated for column in columns)
    return {
        "photos_with_a_reason": sum(map(bool, stated)) / len(stated),
        "per_photo": {kind: count / len(stated) for kind, count in sorted(counts.items())},
    }


def _tested(fitter: Fitter, fit: Fit, model: ChiliClassifier) -> Facts:
    """The figures on the test split. The chief ones also go into the config."""
    labelled, mentions, rows, probe = fitter.labelled, fitter.mentions, ~fitter.training.rows, fitter.probe
    if not rows.any():
        logger.warning("No test photo has a label, so the classifier is not measured. Label some.")
        return {**dict.fromkeys(("test", "linear_probe", "reasons", "stated", "examples")), "trade": []}
    scores, reasons = fit.scores[rows], _truth_of_reasons(model, fit, mentions)
    ours = _figures(labelled, model.classify(scores).logits, model.thresholds)
    probed = _figures(labelled, probe.head(fit.inputs.embeddings[rows]), probe.thresholds)
    model.config.results = {
        "test photos": ours["images"],
        "accuracy": round(ours["accuracy"], 4),
        "balanced accuracy": round(ours["balanced_accuracy"], 4),
        "balanced accuracy of a linear probe": round(probed["balanced_accuracy"], 4),
    }
    if reasons and reasons["true"] is not None:
        judge = "annotations" if mentions.annotated else "captions"
        model.config.results[f"reasons that the {judge} confirm"] = round(reasons["true"], 4)
    return {
        "test": ours,
        "linear_probe": probed,
        "reasons": reasons,
        "stated": _stated(model, scores),
        "trade": _trade(fitter, fit),
        "examples": choose_examples(model, labelled.where(test=True), scores),
    }


def _before_and_after(fitter: Fitter, fit: Fit, model: ChiliClassifier) -> Facts | None:
    """The same fit without the answers, beside this one."""
    mentions, rows = fitter.mentions, ~fitter.training.rows
    if not (mentions.answers or fitter.options.feedback) or not rows.any():
        return None

    def summary(fit: Fit, model: ChiliClassifier) -> Facts:
        scores, words = fit.scores, fit.recipe.words
        said = mentions.among(fit.inputs.scores.photos, words).answers
        figures = _figures(fitter.labelled, model.classify(scores[rows]).logits, model.thresholds)
        return {
            "accuracy": figures["accuracy"],
            **_stated(model, scores[rows]),
            "confirmed": _by_answers(model, scores, said),
            "concepts": answered_accuracies(words, scores, said) if model.config.detects else {},
        }

    before = fitter.fit(replace(mentions, answers={}))
    return {"before": summary(before, assembled(fitter, before)), "after": summary(fit, model)}


def _visual_facts(fitter: Fitter, fit: Fit) -> Facts:
    if fit.pool is None:
        return {"visual_concepts": {}, "visual_concepts_dropped": 0}
    data, names = fitter.labelled.data, fit.recipe.concepts[len(fit.recipe.words) :]
    concepts = {
        name: {
            "label": each.label,
            "id": each.id,
            "class": fitter.labelled.classes[each.owner],
            "word": each.word,
            "held_out_accuracy": each.accuracy,
            "examples": [[data[row].shown_name, *spot] for row, *spot in each.examples],
        }
        for name, each in zip(names, fit.pool.concepts, strict=True)
    }
    ids = {each.label: each.id for each in fitter.pool.concepts}  # of the unused and the rejected ones too
    return {"visual_concepts": concepts, "visual_concepts_dropped": fit.pool.dropped, "visual_ids": ids}


@torch.no_grad()
def fit_classifier(
    scorer: Scorer,
    labelled: LabelledData,
    offered: Sequence[str],
    concepts: Sequence[str],
    mentions: Mentions,
    options: ClassifierOptions,
) -> tuple[ChiliClassifier, Facts]:
    """The model and its facts. The arguments are those of a `Fitter`."""
    fitter = Fitter(scorer, labelled, offered, concepts, mentions, options)
    fit = fitter.fit(mentions, options.feedback)
    model, checks = assembled(fitter, fit), fit.inputs.checks
    facts = {
        "scores": options.kind,
        "concepts_per_class": fit.head.per_class,
        "concepts": len(fit.recipe.concepts),
        "regularisation": fit.head.chosen.regularisation,
        "weak_concepts": model.config.weak_concepts,
        "left_out": fit.left_out,
        "judged_by": "annotations" if mentions.annotated else "captions",
        **_tested(fitter, fit, model),
        "answers": _before_and_after(fitter, fit, model),
        "relies_on": model.explain_classes(),
        "concept_checks": {name: checks[name] for name in fit.recipe.words if name in checks},
        **_visual_facts(fitter, fit),
    }
    if facts["reasons"] and facts["reasons"]["judged"] and model.config.detects:
        del fit  # its scores are as large as the control's
        control = fitter.control()
        shuffled = _truth_of_reasons(assembled(fitter, control), control, mentions) or {}
        facts["reasons"] |= {"shuffled": shuffled["true"], "shuffled_per_photo": shuffled["per_photo"]}
    return model, facts
