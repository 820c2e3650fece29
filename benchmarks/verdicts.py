"""Whether a person would agree with the verdicts: generic words, colours, denials, and German."""

import re
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.chili_common import chili_parser, described, rounded, thinned
from benchmarks.common import save_result
from conceptlens import load_chili
from conceptlens.data import Data
from conceptlens.encoding import Scorer
from conceptlens.evaluation.annotations import Presence, held_out, says_presence
from conceptlens.evaluation.segmentation import MIN_AREA
from modeling_common.lexicon import BASIC_COLOURS
from modeling_localizer.image_features import ImageFeatures
from modeling_localizer.presence import PRESENT_FROM

HUES = [colour for colour in BASIC_COLOURS if colour not in ("black", "grey", "white")]
# Model-translated.
GERMAN = {
    "person": "Person", "dog": "Hund", "cat": "Katze", "horse": "Pferd", "bird": "Vogel", "car": "Auto",
    "bicycle": "Fahrrad", "train": "Zug", "airplane": "Flugzeug", "chair": "Stuhl", "bed": "Bett", "bottle": "Flasche",
}  # fmt: skip
GERMAN_TEMPLATE = "ein Foto von einem {}."


def probabilities(scorer: Scorer, images: ImageFeatures, names: list[str]) -> np.ndarray:
    return scorer.localizer.presence(images, scorer.parsed(names))[0].cpu().numpy()


def shares(rows: dict[str, list[float]]) -> dict[str, Any]:
    return {
        name: {"cases": len(row), "present": np.mean(np.array(row) >= PRESENT_FROM)}
        for name, row in rows.items()
        if row
    }


@torch.no_grad()
def figures(scorer: Scorer, data: Data) -> dict[str, Any]:
    presence = Presence(data)
    names, german = presence.names, Scorer(scorer.model, template=GERMAN_TEMPLATE)
    said = re.compile(rf"\b({'|'.join(HUES)}) ({'|'.join(map(re.escape, names))})(?:e?s)?\b")
    found: list[np.ndarray] = []
    rows: dict[str, list[float]] = {}

    def note(case: str, values: Any) -> None:
        rows.setdefault(case, []).extend(np.atleast_1d(values).tolist())

    for sample in data:
        image: Image.Image = sample.open()
        images, areas = (
            scorer.localizer.encode_image(image),
            {name: sample.regions[name]().mean() for name in sample.regions},
        )
        found.append(probabilities(scorer, images, names))
        large = {name: area for name, area in areas.items() if area >= MIN_AREA}
        if "person" in names and ("person" in large or "person" not in areas):
            note("person, covering 2%" if "person" in large else "person, absent", found[-1][names.index("person")])
        for prompt, each in (("English", scorer), ("German", german)):
            for name, probability in zip(GERMAN, probabilities(each, images, list(GERMAN.values())), strict=True):
                if name in large or name not in areas:
                    note(f"German word, {prompt} prompt, {'there' if name in large else 'absent'}", probability)
        if not large:
            continue
        grey, thing = (
            scorer.localizer.encode_image(image.convert("L").convert("RGB")),
            max(large, key=large.__getitem__),
        )
        note("largest thing", found[-1][names.index(thing)])
        note("no largest thing", probabilities(scorer, images, [f"no {thing}"]))
        note("grey photo, largest thing", probabilities(scorer, grey, [thing]))
        note(
            "grey photo, largest thing with its likeliest hue",
            probabilities(scorer, grey, [f"{hue} {thing}" for hue in HUES]).max(),
        )
        pairs = {match.groups() for caption in sample.captions for match in said.finditer(caption.text.lower())}
        for hue, name in sorted(pairs):
            wrong = [f"{other} {name}" for other in HUES if not any(other in c.text.lower() for c in sample.captions)]
            note("a caption's coloured thing", probabilities(scorer, images, [f"{hue} {name}"]))
            note("the same thing with a hue that no caption names", probabilities(scorer, images, wrong))
    table, truth = np.stack(found), presence.present
    return {
        "recall": {"cases": int(truth.sum()), "present": (table >= PRESENT_FROM)[truth].mean()},
        "cases": shares(dict(sorted(rows.items()))),
    }


def main() -> None:
    args = chili_parser(__doc__).parse_args()
    data, model = thinned(held_out(args.data, args.split).where(says_presence), args.limit), load_chili(args.backbone)
    header = {**described(model), "data": data.name}
    save_result("verdicts", {**header, **rounded(figures(Scorer(model), data))})


if __name__ == "__main__":
    main()
