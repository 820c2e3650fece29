"""The photos that the app's owner names for Search and Audit."""

from dataclasses import replace
from pathlib import PureWindowsPath

from conceptlens.data import Data
from conceptlens.messages import logger
from conceptlens.workflows.searching import search
from modeling_chili import ChiliModel


def _public_names(data: Data) -> list[str]:
    """A table may give whole paths, which are not for visitors."""
    paths = [PureWindowsPath(sample.name) for sample in data]
    return [f"{at}/{path.name}" if path.root or ".." in path.parts else data[at].name for at, path in enumerate(paths)]


def open_collection(data: Data, model: ChiliModel, batch_size: int) -> Data:
    """Its readable photos. They are encoded now, so that no visitor waits for that."""
    data = data.with_images()
    logger.info("Preparing %d photos for Search and Audit. Every visitor can see them.", len(data))
    readable = set(search(data, "photo", model=model, batch_size=batch_size).image)
    named = zip(data, _public_names(data), strict=True)
    return replace(data, name="the photos", samples=[replace(s, name=name) for s, name in named if s.name in readable])
