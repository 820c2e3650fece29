"""`explain` on one photo from an empty cache, beside a bare transformers script that only scores it."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from skimage import data_dir

from benchmarks.common import cost_of, save_result
from modeling_common.backbone_loading import DEFAULT_BACKBONE

BARE = """
import sys
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

name, photo, concepts = sys.argv[1:]
model, processor = AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)
texts = [f"a photo of a {concept}." for concept in concepts.split(",")]
inputs = processor(text=texts, images=Image.open(photo), padding="max_length", return_tensors="pt")
with torch.no_grad():
    print(model(**inputs).logits_per_image)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--photo", type=Path, default=Path(data_dir, "chelsea.png"))
    parser.add_argument("--concepts", default="cat,dog,eye")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    costs = defaultdict(list)
    explain = ["-m", "conceptlens", "explain", args.photo, "--concepts", args.concepts, "--model", args.backbone]
    for _ in range(args.rounds + 1):  # the first downloads, and brings the weights into memory
        for name in ("bare", "sharp", "refined"):
            with tempfile.TemporaryDirectory() as empty:
                bare = ["-c", BARE, args.backbone, args.photo, args.concepts]
                command = bare if name == "bare" else [*explain, "--method", name, "--out", Path(empty, "out")]
                costs[name].append(cost_of(*command, cache=empty))
    figures = {}
    for name, taken in costs.items():
        pairs = list(zip(taken, costs["bare"], strict=True))[1:]
        figures[name] = {
            "seconds": round(median(ours.seconds for ours, _ in pairs), 1),
            "times_the_bare_script": round(median(ours.seconds / bare.seconds for ours, bare in pairs), 2),
            "times_its_wait": round(median(ours.waited / bare.waited for ours, bare in pairs), 2),
        }
    save_result("first_answer", {"backbone": args.backbone, **figures})


if __name__ == "__main__":
    main()
