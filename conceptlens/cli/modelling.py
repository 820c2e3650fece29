"""The commands that run a model over DATA."""

import json
from argparse import ArgumentParser, _ArgumentGroup
from typing import Any

import conceptlens
from conceptlens.cli.options import ANY_BACKBONE, Run, caption_options, command, data_options, running_options
from modeling_chili.score_kinds import SCORE_KINDS

_MARKED = "image label split concept mask"
_ANSWERS = "which photos have which concept: the answers.csv of review, filled in"


def _classifier_options(parser: ArgumentParser, title: str) -> _ArgumentGroup:
    group = parser.add_argument_group(title)
    group.add_argument("--classifier", metavar="ID_OR_DIR", help="a transformers, timm or conceptlens classifier")
    group.add_argument("--classes", metavar="LIST_OR_FILE", help="its classes in order, or a file that groups them")
    return group


def _calling(function: str) -> Run:
    def run(given: dict[str, Any]) -> object:
        getattr(conceptlens, function)(**given)
        return given["out"]

    return run


@command
def explain(parser: ArgumentParser) -> Run:
    """Show which concepts are in photos and where, or which regions are behind a classifier's answers."""
    data_options(parser, "photos", "image caption label split")
    parser.add_argument("--out", required=True, metavar="DIR", help="where report.html and the tables go")
    parser.add_argument("--split", help="the split to explain (default: all photos)")
    parser.add_argument("--concepts", metavar="LIST_OR_FILE", help='"beak,wing" or a file (default: found for you)')
    parser.add_argument(
        "--max-concepts", type=int, metavar="N", help="the most from captions (20), or to discover (40)"
    )
    parser.add_argument("--model", "--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    parser.add_argument("--method", help="the heatmaps to draw: sharp (the default), refined, chili, context or raw")
    parser.add_argument(
        "--export", metavar="FORMATS", help="also write any of coco, png (masks at full size) and parquet"
    )
    parser.add_argument("--template", help='the prompt (default: "a photo of a {}.")')
    group = _classifier_options(parser, "why a classifier said it")
    group.add_argument("--target", metavar="CLASS", help="the class to explain (default: each photo's predicted one)")
    running_options(parser)
    return lambda given: conceptlens.explain(**given).folder / "report.html"


@command
def search(parser: ArgumentParser) -> Run:
    """Rank photos by a query such as "water AND NOT boat", or by their likeness to one photo."""
    data_options(parser, "photos", "image")
    parser.add_argument(
        "query", metavar="QUERY", help="concepts joined by AND, OR, NOT and brackets; or a photo's path"
    )
    parser.add_argument("--out", required=True, metavar="FILE.csv", help="where the table goes")
    parser.add_argument("--top", type=int, metavar="N", help="the most photos to list (default: all)")
    parser.add_argument("--model", "--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    parser.add_argument("--template", help='the prompt (default: "a photo of a {}.")')
    running_options(parser)
    return _calling("search")


@command
def audit(parser: ArgumentParser) -> Run:
    """Find where any classifier fails, what it leans on, what its training data hides, and which labels are wrong."""
    data_options(parser, "labelled photos, perhaps with a prediction column", "image label split group")
    parser.add_argument("--out", required=True, metavar="DIR", help="where report.html and the tables go")
    parser.add_argument("--concepts", metavar="LIST_OR_FILE", help='"snow,indoors" or a file (default: discovered)')
    parser.add_argument("--split", help='the split to judge, or "all" (default: all but train)')
    parser.add_argument("--export", metavar="FORMAT", help="also write one table of everything: parquet")
    group = _classifier_options(parser, "the classifier")
    group.add_argument("--prediction-column", metavar="NAME", help="its unusual name")
    group.add_argument("--confidence-column", metavar="NAME", help="its unusual name, or none")
    group = parser.add_argument_group("finding the concepts")
    group.add_argument("--model", "--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    group.add_argument("--template", help='the prompt (default: "a photo of a {}.")')
    running_options(parser)
    return lambda given: conceptlens.audit(**given).folder / "report.html"


@command
def calibrate(parser: ArgumentParser) -> Run:
    """Fit a CHILI model to a backbone, with your masks or without any."""
    data_options(parser, "photos with masks or boxes (default: collages of sample photos)", _MARKED, optional=True)
    parser.add_argument("--out", required=True, metavar="DIR", help="where the model goes")
    parser.add_argument("--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    parser.add_argument("--alpha", type=float, help="as in 1 - exp(-alpha IoU) (default: 10)")
    parser.add_argument("--split", help='the split to use, or "all" (default: train, where there is one)')
    parser.add_argument("--min-area", type=float, help="the least share of its image that a region covers (0.02)")
    parser.add_argument("--template", help='the prompt (default: "a photo of a {}.")')
    parser.add_argument("--resize", choices=("squash", "crop"), help="keep the whole photo (default), or its centre")
    parser.add_argument("--self-contained", action="store_true", help="save the backbone and DINOv2 too")
    running_options(parser)
    return _calling("calibrate")


@command
def review(parser: ArgumentParser) -> Run:
    """Pick the photos most worth answering, and make a page on which to answer, name or reject concepts."""
    data_options(parser, "the photos that fit or teach will get", "image caption label split concept group")
    parser.add_argument("--out", required=True, metavar="DIR", help="where review.html and answers.csv go")
    parser.add_argument("--concepts", metavar="LIST_OR_FILE", help="what to ask of each photo (default: the model's)")
    parser.add_argument("--count", type=int, metavar="N", help="the photos to ask of (default: 40)")
    parser.add_argument("--model", "--backbone", metavar="ID_OR_DIR", help="what fit or teach wrote, or a backbone")
    parser.add_argument("--answers", metavar="FILE", help="earlier answers to carry on (default: those of the fit)")
    parser.add_argument("--seed", type=int, metavar="S", help="the one that fit will get (default: 0)")
    running_options(parser)
    return lambda given: conceptlens.review(**given).folder / "review.html"


@command
def teach(parser: ArgumentParser) -> Run:
    """Teach a model your concepts, from answers, a few marked photos or many unmarked ones."""
    data_options(parser, "points (image, concept, x, y), boxes, masks, or unmarked photos of one kind", _MARKED)
    parser.add_argument("--out", required=True, metavar="DIR", help="where the model goes")
    parser.add_argument("--concepts", metavar="LIST_OR_FILE", help="what to teach (default: all that is marked)")
    parser.add_argument("--answers", metavar="FILE", help=_ANSWERS)
    parser.add_argument("--model", "--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    parser.add_argument("--split", help='the split to use, or "all" (default: train, where there is one)')
    parser.add_argument("--template", help='for unmarked photos, a prompt such as "a photo of a bird\'s {}."')
    parser.add_argument("--self-contained", action="store_true", help="save the backbone and DINOv2 too")
    running_options(parser)
    return _calling("teach")


@command
def extract(parser: ArgumentParser) -> Run:
    """Find the concepts in captions, and cluster them into a vocabulary."""
    data_options(parser, "captions", "image caption concept", images=False)
    parser.add_argument("--out", required=True, metavar="DIR", help="where concepts.jsonl and vocabulary.json go")
    parser.add_argument("--model", metavar="DIR", help="an extractor, or fit's folder (default: the labeller alone)")
    caption_options(parser)
    running_options(parser)
    return _calling("extract")


@command
def fit(parser: ArgumentParser) -> Run:
    """Learn concepts from captioned photos, and from labelled ones a classifier that explains itself in concepts."""
    data_options(parser, "photos with captions, labels or both", "image caption label split concept group")
    parser.add_argument("--out", required=True, metavar="DIR", help="where the models, metrics and report go")
    parser.add_argument("--concepts", metavar="LIST_OR_FILE", help="for the classifier; without one, for the retriever")
    parser.add_argument("--answers", metavar="FILE", help=_ANSWERS)
    parser.add_argument("--known-concepts", action="store_true", help="train on DATA's concepts, not its captions")
    parser.add_argument("--backbone", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    stages = "extractor", "vocabulary", "retriever", "classifier"
    parser.add_argument("--stage", choices=stages, help="run only this stage, after those that it needs")
    parser.add_argument("--self-contained", action="store_true", help="save the backbone with each model")
    parser.add_argument(
        "--no-photos", dest="photos", action="store_false", help="keep no photo, in the report or beside"
    )

    group = parser.add_argument_group("the classifier")
    kinds = "; ".join(f"{name}: {kind.about}" for name, kind in SCORE_KINDS.items())
    group.add_argument("--scores", choices=list(SCORE_KINDS), help=f"{kinds} (default: detected)")
    group.add_argument("--concepts-per-class", type=int, metavar="N", help="the most that a class rests on (12)")
    group.add_argument("--dense", action="store_true", help="let every concept count, for a class or against it")
    group.add_argument("--keep-weak", action="store_true", help='use weak and untrusted concepts, and "larger", too')
    group.add_argument("--drop", metavar="LIST_OR_FILE", help='concepts to leave out, or "weak" for all weak ones')
    group.add_argument("--keep-class-names", action="store_true", help="allow concepts that name a class")
    group.add_argument("--template", help='the prompt (default: "a photo of a {}.")')

    group = parser.add_argument_group("the extractor and the retriever")
    group.add_argument("--preset", choices=("trial", "quick", "paper"), help="the training schedule (default: quick)")
    group.add_argument("--max-concepts", type=int, metavar="N", help="keep the commonest entries (default: 1000)")
    group.add_argument("--paper-retriever", action="store_true", help="the paper's form, on the backbone alone")
    group.add_argument("--full", action="store_true", help="fine-tune the whole backbone instead of using LoRA")
    group.add_argument("--registers", type=int, metavar="N", help="register tokens while training the extractor")
    caption_options(parser)
    running_options(parser)

    def run(given: dict[str, Any]) -> object:
        result = conceptlens.fit(**given)
        if test := result.metrics.get("classifier", {}).get("test"):
            ours, probe = (result.metrics["classifier"][name]["balanced_accuracy"] for name in ("test", "linear_probe"))
            print(f"Balanced accuracy on {test['images']} test photos: {ours:.1%} (probe: {probe:.1%})")
        return result.folder / "report.html"

    return run


@command
def predict(parser: ArgumentParser) -> Run:
    """Classify new photos with reasons, or find a retriever's concepts in them."""
    data_options(parser, "photos", "image label")
    parser.add_argument("--model", required=True, metavar="DIR", help="a classifier, a retriever, or fit's folder")
    parser.add_argument("--out", required=True, metavar="FILE.csv", help="where the table goes")
    parser.add_argument("--top", type=int, metavar="N", help="the most concepts to list for a photo (default: 5)")
    running_options(parser)
    return _calling("predict")


@command
def evaluate(parser: ArgumentParser) -> Run:
    """Score a model against DATA's annotations, and print the figures as JSON."""
    data_options(parser, "annotated photos or captions", f"{_MARKED} caption group")
    parser.add_argument("--model", metavar="ID_OR_DIR", help=ANY_BACKBONE)
    parser.add_argument("--split", help='the split to score, or "all" (default: test, then validation)')
    group = parser.add_argument_group("CHILI models and backbones")
    group.add_argument("--protocol", choices=("aligned", "gandelsman"), help="default: aligned, if masks have names")
    group.add_argument("--classes", metavar="LIST_OR_FILE", help="for the gandelsman protocol (default: ImageNet's)")
    triplets = "for the hallucination probe: imagenet, monumai, cub, or a CSV of class, other class and concept"
    group.add_argument("--triplets", metavar="NAME_OR_FILE", help=triplets)
    group.add_argument("--min-area", type=float, help="the least share of its image that a region covers (0.02)")
    group.add_argument("--template", help="the prompt, as in \"a photo of a bird's {}.\" (default: the model's)")
    group.add_argument("--seed", type=int, metavar="S", help="of the samplings and the bootstrap (default: 0)")
    running_options(parser)
    return lambda given: json.dumps(conceptlens.evaluate(**given), indent=1)
