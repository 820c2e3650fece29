"""The photos that the app's owner names for Search, Audit and Review."""

from dataclasses import replace

from conceptlens.data import Data
from conceptlens.messages import logger
from conceptlens.workflows.searching import search
from modeling_chili import ChiliModel


def open_collection(data: Data, model: ChiliModel, batch_size: int) -> Data:
    """Its readable photos. They are encoded now, so that no visitor waits for that."""
    data = data.with_images()
    logger.info("Preparing %d photos for Search, Audit and Review. Every visitor can see them.", len(data))
    readable = set(search(data, "photo", model=model, batch_size=batch_size).image)
    samples = [replace(sample, name=sample.shown_name) for sample in data if sample.name in readable]
    return replace(data, name="the photos", samples=samples)
