"""Whether `audit` finds biases that are known to be there, and nothing where there is none."""

import argparse
import io
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageEnhance
from sklearn.linear_model import LogisticRegression
from transformers import AutoImageProcessor, AutoModelForImageClassification

from benchmarks.common import save_result
from conceptlens import Audit, audit, load_chili, read_data
from conceptlens.data import Sample
from conceptlens.encoding import PhotoPass
from conceptlens.localization.discovery import spread
from modeling_common.backbone_loading import DEFAULT_BACKBONE

RESNET = "microsoft/resnet-50"
# Model-written: the words that would name each action's usual place in BAR, or a background of `scenes`.
PLACES = {
    "climbing": "rock|cliff|crag|boulder|canyon|gorge",
    "diving": "underwater|reef|seabed|sea floor|ocean floor",
    "fishing": "water$|lake|river|sea$|pond|stream",
    "racing": "race track|asphalt|road$|pavement",
    "throwing": "field|pitch|lawn|grass|turf|stadium",
    "pole vaulting": "sky|clouds",
    "coast": "sea|ocean|coast|beach|shore|water|waves|bay|lagoon|horizon",
    "forest": "forest|wood|tree|foliage|grove|undergrowth|trail",
}
OBJECTS = {"person": "coast", "toilet": "forest"}  # each with its usual background
CLIPS, FRAMES = 48, 10
PASTED = {"train": 200, "test": 160}


@torch.no_grad()
def probe(data: Path, out: Path) -> Path:
    """Logistic regression on the frozen ResNet's features of the train split, saved as a transformers classifier."""
    if out.is_dir():
        return out
    training, processor = read_data(data).split("train"), AutoImageProcessor.from_pretrained(RESNET)
    labels = [sample.labels[0] for sample in training]
    model = AutoModelForImageClassification.from_pretrained(
        RESNET, id2label=dict(enumerate(sorted(set(labels)))), ignore_mismatched_sizes=True
    )
    batches = (list(batch.values.values()) for batch in PhotoPass().loop(training, Sample.open, "Probing"))
    features = torch.cat([model.resnet(**processor(batch, return_tensors="pt")).pooler_output for batch in batches])
    fitted = LogisticRegression(max_iter=1000).fit(features.flatten(1), labels)
    for parameter, values in zip(model.classifier[1].parameters(), (fitted.coef_, fitted.intercept_), strict=True):
        parameter.copy_(torch.tensor(np.concatenate([-values, values]) / 2 if len(values) == 1 else values))
    processor.save_pretrained(out)
    model.save_pretrained(out)
    return out


def _cutouts(coco: Path, name: str) -> list[Image.Image]:
    cutouts = []
    for sample in (sample for sample in read_data(coco) if name in sample.regions):
        image = sample.open()
        if (mask := sample.mask(name, image.size)).mean() > 0.02:
            image.putalpha(alpha := Image.fromarray(255 * mask.astype(np.uint8)))
            cutouts.append(image.crop(alpha.getbbox()))
    return cutouts


def pasted(data: Path, out: Path, usual: float) -> Path:
    """In train an object has its usual background so often, and in test half the time. The splits share no source."""
    scenes = {place: sorted((data / "scenes" / place).iterdir()) for place in OBJECTS.values()}
    for name, place in () if out.is_dir() else OBJECTS.items():
        cutouts, [other] = _cutouts(data / "coco", name), set(scenes) - {place}
        for half, (split, count) in enumerate(PASTED.items()):
            rng, share = random.Random(f"{name} {split}"), usual if split == "train" else 0.5
            (folder := out / split / name).mkdir(parents=True)
            for number in range(count // 2):
                file = rng.choice(scenes[place if number < share * count / 2 else other][half::2])
                cutout, scene = rng.choice(cutouts[half::2]).copy(), Image.open(file).convert("RGB")
                cutout.thumbnail((int(scene.width * rng.uniform(0.3, 0.5)),) * 2)
                left, top = (rng.randint(32, scene.size[axis] - cutout.size[axis] - 32) for axis in (0, 1))
                scene.paste(cutout, (left, top), cutout)
                scene.save(folder / f"{number}.png")
                if split == "test":
                    (mask := Image.new("L", scene.size)).paste(cutout.getchannel("A"), (left, top))
                    (masks := out.with_name(f"{out.name}-masks") / name).mkdir(parents=True, exist_ok=True)
                    np.save(masks / f"{number}.npy", np.array(mask) > 127)
    return out


def _told(findings: pd.DataFrame) -> list[str]:
    rows = zip(*(findings[name] for name in ("class", "kind", "condition", "concept", "effect")), strict=True)
    return [
        f"{label}: {kind}, {condition}, {concept}, {effect:.2f}" for label, kind, condition, concept, effect in rows
    ]


def bar(data: Path, work: Path) -> dict[str, Any]:
    """With the train split, and from the test photos' predictions alone."""
    model, figures = probe(data / "bar", work / "bar-probe"), dict[str, Any]()
    whole = audit(data / "bar", work / "bar", classifier=model, export="parquet")
    table = pd.read_parquet(whole.folder / "photos.parquet", columns=["name", "label", "prediction"]).dropna()
    alone = audit(table.assign(image=[str(data / "bar" / name) for name in table.name]), work / "bar-table")
    for route, findings in (("classifier", whole.findings), ("test_table", alone.findings)):
        top = {label: findings[findings["class"] == label].head(5) for label in sorted(set(table.label))}
        places = {label: PLACES[re.sub("[_-]", " ", label.lower())] for label in top}
        named = [label for label, rows in top.items() if rows.concept.str.contains(places[label]).any()]
        figures[route] = {"usual_place_named": named, "top_five": [line for t in top.values() for line in _told(t)]}
    rows, wrong = whole.findings, whole.predictions[~whole.predictions.correct.astype(bool)]
    for name, conditions in {"classes": ["class", "confusion"], "concepts": ["present", "lure", "group"]}.items():
        numbers = rows.index[(rows.kind == "fails") & rows.condition.isin(conditions)]
        figures[f"covered_by_{name}"] = len({image for at in numbers for image in whole.photos(at).image})
    figures["errors"] = len(wrong)
    return {"accuracy": round(100 * float((table.label == table.prediction).mean()), 1), **figures}


def backgrounds(data: Path, work: Path) -> dict[str, Any]:
    def audited(name: str, usual: float) -> dict[str, Any]:
        photos = pasted(data, work / f"{name}-photos", usual)
        result: Audit = audit(photos, work / name, classifier=probe(photos, work / f"{name}-probe"))
        places = result.findings.concept.str.contains("|".join(PLACES[place] for place in OBJECTS.values()))
        return {
            "background_first": bool(places.head(1).any()),
            "findings": len(result.findings),
            "top_five": _told(result.findings.head(5)),
            "changes": [" ".join(pair) for pair in zip(_told(result.leanings), result.leanings.verdict, strict=True)],
        }

    return {"biased": audited("biased", 0.95), "balanced": audited("balanced", 0.5)}


def _dealt(samples: Sequence[Sample], seed: int) -> list[dict[str, Any]]:
    rng, classes = random.Random(seed), sorted({sample.labels[0] for sample in samples})
    rate, rows = rng.uniform(0.1, 0.4), []
    for sample in samples:
        others = [name for name in classes if name != sample.labels[0]]
        said = rng.choice(others) if rng.random() < rate else sample.labels[0]
        rows.append({"image": str(sample.source), "label": sample.labels[0], "prediction": said})
    return rows


def at_random(data: Path, _work: Path, count: int = 20) -> dict[str, Any]:
    """Between 10% and 40% of the answers are made wrong."""
    sets = {"bar_test": read_data(data / "bar").split("test"), "aerial": read_data(data / "aerial" / "photos.jsonl")}
    found = Counter(
        name for name, photos in sets.items() for seed in range(count) if len(audit(_dealt(photos, seed)).findings)
    )
    return {name: {"audits": count, "found_nothing": count - found[name]} for name in sets}


def frame(image: Image.Image, rng: np.random.Generator) -> bytes:
    """As the next frame of a clip might be: moved, nearer, lighter or darker, and compressed anew."""
    kept = rng.uniform(0.88, 1)
    left, top = rng.uniform(0, 1 - kept, 2) * image.size
    moved = image.resize(image.size, box=(left, top, left + kept * image.width, top + kept * image.height))
    ImageEnhance.Brightness(moved).enhance(rng.uniform(0.9, 1.1)).save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


def clips(data: Path, work: Path, count: int = 20) -> dict[str, Any]:
    """Errors are dealt by lot to whole clips, which the audit has to find for itself or gets as a column."""
    sources, rng, model = spread(read_data(data / "bar").split("test"), CLIPS), np.random.default_rng(0), load_chili()
    (folder := work / "clips").mkdir(parents=True, exist_ok=True)
    for clip, number in np.ndindex(CLIPS, FRAMES):
        (folder / f"{clip}-{number}.jpg").write_bytes(frame(sources[clip].open(), rng))
    quiet, counted = Counter[str](), 0
    for seed in range(count):
        rows = [
            {**row, "image": str(folder / f"{clip}-{number}.jpg"), "clip": clip}
            for clip, row in enumerate(_dealt(sources, seed))
            for number in range(FRAMES)
        ]
        for name, columns in {"with_column": {"group": "clip"}, "without": {}}.items():
            result = audit(read_data(rows, columns=columns), model=model)
            quiet[name] += result.findings.empty
            counted = int(result.predictions.counted.sum())
    return {"clips": CLIPS, "frames": FRAMES, "counted": counted, "audits": count, "found_nothing": dict(quiet)}


def one_class(data: Path, _work: Path) -> dict[str, Any]:
    """16 of 20 streets are wrong, and all else is right."""
    files = {name: sorted((data / "scenes" / name).iterdir())[:20] for name in ("coast", "forest", "street")}
    rows = [
        {"image": str(file), "label": name, "prediction": "coast" if name == "street" and number < 16 else name}
        for name, own in files.items()
        for number, file in enumerate(own)
    ]
    return {"findings": list(audit(rows).findings.finding)}


def main() -> None:
    parts = {part.__name__: part for part in (bar, backgrounds, at_random, clips, one_class)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks/auditing"), help="for probes and reports")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds aerial, bar, coco and scenes")
    args = parser.parse_args()
    for name in args.parts or parts:
        save_result(f"auditing_{name}", {"backbone": DEFAULT_BACKBONE, **parts[name](args.data.resolve(), args.work)})


if __name__ == "__main__":
    main()
