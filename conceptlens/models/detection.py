"""A zero-shot object detector, through transformers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import Image
from transformers import Pipeline, pipeline

from conceptlens.messages import ResourceError
from conceptlens.storage.processes import pick_device
from dataset_scripts.coco import Box
from modeling_common.offline import NO_HUB_KERNELS, how_to_get, one_download, reachable_copy

DEFAULT_DETECTOR = "IDEA-Research/grounding-dino-base"


@lru_cache(maxsize=1)
@one_download()
def _loaded(name: str, device: str | None) -> Pipeline:
    source, place = reachable_copy(name), pick_device(device)
    try:
        return pipeline(
            "zero-shot-object-detection", source, device=place, trust_remote_code=False, model_kwargs={**NO_HUB_KERNELS}
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ResourceError(f"Cannot load '{name}' as a zero-shot detector ({cause}). {how_to_get(name)}") from error


@dataclass(frozen=True)
class ZeroShotDetector:
    """It loads on first use, so that a wrong source is reported before a download."""

    name: str
    device: str | None = None

    @property
    def __name__(self) -> str:
        """For a data set's card, which must not show a folder's place."""
        return Path(self.name).resolve().name if Path(self.name).exists() else self.name

    def __call__(self, photo: Image.Image, concepts: Sequence[str], threshold: float) -> Iterator[tuple[str, Box]]:
        detect = _loaded(self.name, self.device)
        ending = "." * ("grounding-dino" in detect.model.config.model_type)  # it reads a phrase up to its full stop
        for concept in concepts:
            for found in detect(photo, [concept.lower().rstrip(".") + ending], threshold=threshold):
                left, top, right, bottom = (found["box"][side] for side in ("xmin", "ymin", "xmax", "ymax"))
                yield concept, (left, top, right - left, bottom - top)
