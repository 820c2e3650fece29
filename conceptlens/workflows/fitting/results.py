"""What a run of `fit` ends with: its result in Python, the report, and which stages now belong together."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from conceptlens.bottleneck.examples import explained_answers
from conceptlens.bottleneck.visual.crops import Spot, crop_at, strip_of
from conceptlens.celf.showing import read_captions, retrieved_photos
from conceptlens.celf.vocabulary import PhraseSemantics, Vocabulary
from conceptlens.cleaning.suspects import SUSPECTS, Suspect, counted, shown_suspects, suspects_table
from conceptlens.data import Data, Sample
from conceptlens.data.files import OURS
from conceptlens.data.pictures import thumbnail
from conceptlens.data.splits import splits_table
from conceptlens.messages import logger
from conceptlens.models.resolving import FITTED
from conceptlens.report.pages import inline_page, render
from conceptlens.report.plots import vocabulary_map, word_graph_image
from conceptlens.storage.crops import CONCEPT_EXAMPLES
from conceptlens.storage.workspace import EXAMPLE_PHOTOS, SPLITS, Products
from conceptlens.workflows.fitting.advice import shown_command, whole_command
from conceptlens.workflows.fitting.splitting import Plan
from conceptlens.workflows.fitting.stages import Stages, data_key
from modeling_celf import CelfExtractor, CelfRetriever
from modeling_chili import ChiliClassifier
from modeling_common.ownership import set_aside_unlisted
from modeling_common.staging import staged

FIT_REPORT = "fit"  # owns the report, the metrics, the suspects, the example photos and the crops
_GRAPHS, _ENTRIES = 3, 150
_EXAMPLES, _EXAMPLE_SIDE = 6, 640


@dataclass(repr=False)
class Fitted:
    """The result of `fit`; what this run did not involve is None. In a notebook it shows the report inline."""

    folder: Path
    metrics: dict[str, Any]
    extractor: CelfExtractor | None = None
    vocabulary: Vocabulary | None = None
    retriever: CelfRetriever | None = None
    classifier: ChiliClassifier | None = None

    def _repr_html_(self) -> str:
        return inline_page(self.folder / "report.html")


def _crops(result: Fitted, data: Data) -> dict[str, Image.Image]:
    """A strip of examples for each visual concept."""
    if result.classifier is None:
        return {}
    photos, preparation = {sample.shown_name: sample for sample in data}, result.classifier.config.preparation
    return {
        name: strip_of([crop_at(photos[photo].open(), Spot(*spot), preparation) for photo, *spot in about["examples"]])
        for name, about in result.metrics["classifier"]["visual_concepts"].items()
    }


def _page(result: Fitted, stages: Stages, test: Data | None, **shown: object) -> str:
    data, pictures, classifier = stages.described, stages.config.photos, result.classifier
    chosen = stages.space.records()["classifier"]["examples"] if classifier and test else {}
    captions = read_captions(data, result.extractor) if result.extractor else []
    vocabulary = result.vocabulary or Vocabulary([])
    entries = vocabulary.entries[:_ENTRIES]
    for number, caption in enumerate(captions):
        caption["graph"] = word_graph_image(*caption["graph"]) if caption["graph"] and number < _GRAPHS else None
    vectors = PhraseSemantics(vocabulary.encoder).embed([e.name for e in entries]) if len(entries) > 3 else None
    return render(
        "fit.html",
        title=data.name,
        metrics=result.metrics,
        **shown,
        answers=explained_answers(classifier, test, chosen, stages.scorer, pictures) if classifier and test else None,
        multi_label=classifier and classifier.config.multi_label,
        detects=classifier and classifier.config.detects,
        calibration_note=stages.scorer.model.config.calibration_note,
        threshold=result.extractor and result.extractor.config.threshold,
        captions=captions,
        entries=entries,
        entry_count=len(vocabulary),
        vocabulary_map=None if vectors is None else vocabulary_map(entries, vectors),
        test=result.metrics.get("retriever", {}).get("test"),
        photos=retrieved_photos(data, result.retriever, pictures) if result.retriever else [],
    )


def _examples(samples: Sequence[Sample]) -> dict[str, Image.Image]:
    """A few test photos for the app to offer."""
    ordered = sorted(samples, key=lambda sample: sample.labels)
    images = (sample.open() for sample in ordered[:: max(len(ordered) // _EXAMPLES, 1)][:_EXAMPLES])
    return {str(n): thumbnail(image, min(max(image.size), _EXAMPLE_SIDE)) for n, image in enumerate(images, 1)}


def _keep(pictures: dict[str, Image.Image], kept: Path, new: Path) -> None:
    """In place of an earlier run's. A user's folder of that name stays."""
    if kept.exists() and not (kept / OURS).exists():
        return
    set_aside_unlisted(kept.parent, [kept.name])
    if pictures:
        new.mkdir()
        (new / OURS).touch()
    for name, picture in pictures.items():
        picture.save(new / f"{name}.png")


def _advise(result: Fitted, data: Data) -> None:
    facts = result.metrics.get("classifier", {})
    if facts.get("listed") and (untrusted := facts["left_out"].get("untrusted")):
        logger.warning(
            "%d of your concepts are no reasons, as nobody checked them and the backbone cannot be trusted with them "
            "here. Answer for a few dozen photos: %s",
            len(untrusted),
            whole_command(data, result.folder),
        )
    elif any(name == about["label"] for name, about in facts.get("visual_concepts", {}).items()):
        logger.info("To name its visual concepts: %s", whole_command(data, result.folder))


def conclude(
    result: Fitted,
    stages: Stages,
    plan: Plan,
    data: Data,
    test: Data | None,
    skipped: dict[str, str],
    find: Callable[[], list[Suspect]],
) -> None:
    """Complete the metrics, and write them with the splits and the report. Models of other data become outdated."""
    space, key, records = stages.space, data_key(data, "captions", "labels", "concepts"), stages.space.records()
    for name in (name for name in plan.stages if name != "vocabulary"):
        result.metrics[name] = {
            k: v for k, v in records[name].items() if k not in ("key", "files", "examples", "visual_ids")
        }
    keys = {name: records.get(name, {}).get("key") for name in FITTED.values() if (space.folder / name).is_dir()}
    earlier = records.get("results", {})
    kept = earlier["stages"] if earlier.get("data") == key else {}
    current = {name: known for name, known in keys.items() if name in plan.stages or (name, known) in kept.items()}
    outdated = {name: known for name, known in keys.items() if name not in current}
    facts = {"data": key, "stages": current, "outdated": outdated}
    space.write("results", Products({SPLITS: splits_table(data)}, facts=facts))
    if space.processes.is_main:
        for name in outdated:
            logger.warning("'%s' is from other data. It stays, and is used only if you name it.", space.folder / name)
        with staged(space.folder, FIT_REPORT, last="report.html") as folder:
            (folder / "metrics.json").write_text(json.dumps(result.metrics, indent=1) + "\n", encoding="utf-8")
            shown = test or [sample for sample in stages.described if result.retriever and sample.split == "test"]
            crops = _crops(result, data) if stages.config.photos else {}
            visual = result.metrics.get("classifier", {}).get("visual_concepts", {})
            kept_pictures = {
                EXAMPLE_PHOTOS: _examples(shown if stages.config.photos else []),
                CONCEPT_EXAMPLES: {visual[name]["id"]: strip for name, strip in crops.items()},
            }
            for name, pictures in kept_pictures.items():
                _keep(pictures, space.folder / name, folder / name)
            suspects = find()
            (folder / SUSPECTS).write_text(suspects_table(suspects), encoding="utf-8", errors="replace", newline="")
            about = {"skipped": skipped, "crops": crops, "review": shown_command(data, space.folder)}
            page = _page(
                result, stages, test, suspects=suspects and shown_suspects(suspects, stages.config.photos), **about
            )
            (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
        if suspects:
            logger.warning("Check the photos in %s: %s.", SUSPECTS, counted(suspects))
        _advise(result, data)
