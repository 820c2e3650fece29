"""What our pipelines share."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from transformers import Pipeline
from transformers.image_utils import load_image

from modeling_common.images import open_image


class ConceptPipeline(Pipeline):
    """A pipeline whose model brings its own tokenizer and image preparation.

    `_forward` takes a list of prepared inputs and returns one output for each, so that batches need no padding.
    """

    _load_processor = _load_image_processor = _load_video_processor = False
    _load_feature_extractor = _load_tokenizer = False

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, list | tuple):
            return super().__call__(list(inputs), *args, **kwargs) if inputs else []
        return super().__call__(inputs, *args, **kwargs)

    def get_iterator(
        self, inputs: Iterable[Any], num_workers: int, batch_size: int, before: dict, during: dict, after: dict
    ) -> Iterator[Any]:
        remaining = iter(inputs)
        while batch := [self.preprocess(item, **before) for item in islice(remaining, batch_size)]:
            for output in self.forward(batch, **during):
                yield self.postprocess(output, **after)

    def run_single(self, inputs: Any, before: dict, during: dict, after: dict) -> Any:
        return next(self.get_iterator([inputs], 0, 1, before, during, after))

    def save_pretrained(self, save_directory: str | os.PathLike, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """Push the model, which brings this pipeline with it. See the model's `push_to_hub`."""
        return self.model.push_to_hub(repo_id, **kwargs)


class ImagePipeline(ConceptPipeline):
    """Takes a path, a URL, encoded bytes, a PIL image, an array or a tensor."""

    def preprocess(self, source: Any) -> dict[str, Any]:
        is_url = isinstance(source, str) and source.startswith(("http://", "https://"))
        image = open_image(load_image(source, timeout=60) if is_url else source)
        return {"pixels": self.model.config.preparation.pixels(image), "image": image}
