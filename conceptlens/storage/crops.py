"""Where `fit` keeps the examples of visual concepts: beside the classifier, so that no copy of it takes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

CONCEPT_EXAMPLES = "concept-examples"


def crop_files(config: Mapping[str, Any], fitted: Path) -> dict[str, Path]:
    """Those that are there, by the concept's name."""
    pairs = zip(config.get("concepts", ())[::-1], config.get("visual_concepts", ())[::-1], strict=False)
    paths = {name: fitted / CONCEPT_EXAMPLES / Path(f"{about['id']}.png").name for name, about in list(pairs)[::-1]}
    return {name: path for name, path in paths.items() if path.is_file()}
