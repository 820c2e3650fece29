"""One table of photos with their embeddings, concepts, labels and predictions."""

import io
from itertools import compress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from conceptlens.report.exports import Export, Found, Photo

MARK = b"conceptlens"  # in the schema's metadata
_GROUP_ROWS, _GROUP_BYTES = 100, 2**26  # the Hub's viewer reads a group at a time


def _picture(photo: Photo) -> dict[str, Any]:
    """Upright, and without the place and the time that a camera records."""
    content, lossless = io.BytesIO(), photo.sample.name.lower().endswith((".png", ".bmp", ".gif"))
    image = photo.image.copy()
    image.info.clear()
    image.save(content, "PNG" if lossless or max(image.size) > 65500 else "JPEG", quality=95)
    return {"bytes": content.getvalue(), "path": None}


class ParquetExport(Export):
    """One table of photos, embeddings, concepts, labels and predictions."""

    entry, draws = "photos.parquet", False

    def __init__(self, folder: Path, concepts: list[str]) -> None:
        super().__init__(folder, concepts)
        self._rows: list[dict[str, Any]] = []
        self._writer: pq.ParquetWriter | None = None

    @classmethod
    def is_ours(cls, path: Path) -> bool:
        try:
            return MARK in (pq.read_schema(path).metadata or {})
        except (pa.ArrowException, OSError):
            return False

    def _schema(self, dim: int) -> pa.Schema:
        from datasets import Features, Image, List, Value  # importing it takes a second

        text, number = Value("string"), Value("float32")
        features = {"image": Image(), "name": text, "embedding": List(number, dim), "concepts": List(text)}
        features |= {"label": text, "prediction": text, "confidence": number, "split": text, "caption": text}
        schema = Features(features | {f"p_{name}": number for name in self.concepts}).arrow_schema
        return schema.with_metadata({**schema.metadata, MARK: b"1"})

    def photo(self, photo: Photo) -> None:
        sample, probabilities = photo.sample, dict(zip(self.concepts, photo.probabilities, strict=True))
        present = sorted(compress(probabilities, photo.present), key=lambda name: -probabilities[name])
        texts = {"name": sample.shown_name, "label": "; ".join(photo.labels), "prediction": photo.answer.label}
        texts |= {"split": sample.split, "caption": next((caption.text for caption in sample.captions), None)}
        row: dict[str, Any] = {key: text.encode(errors="replace").decode() for key, text in texts.items() if text}
        row |= {"image": _picture(photo), "embedding": photo.embedding, "concepts": present}
        row |= {
            "confidence": photo.answer.confidence,
            **{f"p_{name}": value for name, value in probabilities.items()},
        }
        self._rows.append(row)
        if len(self._rows) == _GROUP_ROWS or sum(len(row["image"]["bytes"]) for row in self._rows) > _GROUP_BYTES:
            self._flush()

    def add(self, found: Found) -> None:
        """Masks are left to the other formats, as drawing them takes most of an export's time."""

    def _flush(self) -> None:
        if self._rows:
            self._writer = self._writer or pq.ParquetWriter(self.path, self._schema(len(self._rows[0]["embedding"])))
            self._writer.write_table(pa.Table.from_pylist(self._rows, self._writer.schema))
            self._rows = []

    def finish(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()
