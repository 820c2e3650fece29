"""Where the digits come from, which split each belongs to, and which of them can be set upright."""

import gzip
import io
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dataset_scripts.cmnist.align import Alignment, align

HUB_ID = "ylecun/mnist"
SPLIT_SHARES = {"train": 65 / 90, "validation": 15 / 90, "test": 10 / 90}
_FEWEST_DRAWN = 60


@dataclass(frozen=True)
class Digit:
    """A source digit with its position in the source."""

    index: int
    value: int
    image: np.ndarray
    alignment: Alignment


def load_digits(source: str | Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Images (n, 28, 28) and their classes: the 5,000 that ship, the Hub's MNIST, or a folder of IDX files."""
    if source is None:
        with np.load(Path(__file__).with_name("mnist_5k.npz")) as digits:  # CC BY-SA 3.0: see NOTICE.md
            return digits["images"], digits["labels"]
    if str(source) == HUB_ID and not Path(source).exists():
        return _from_hub()
    return _from_idx(Path(source))


def split_indices(images: np.ndarray) -> dict[str, np.ndarray]:
    """Deal the digits out by a checksum of their pixels, so that no seed or duplicate puts one in two splits."""
    position = np.array([zlib.crc32(image.tobytes()) for image in images]) / 2**32
    dealt = np.searchsorted(np.cumsum(list(SPLIT_SHARES.values()))[:-1], position)
    return {split: np.flatnonzero(dealt == i) for i, split in enumerate(SPLIT_SHARES)}


def draw_digits(
    images: np.ndarray, values: np.ndarray, pool: np.ndarray, rows: int, cut: float | None, seed: int
) -> tuple[list[Digit], int]:
    """Up to one digit a row from `pool`: those aligned with a confidence above `cut`, and the number rejected."""
    drawn = np.random.default_rng(seed).permutation(pool)[: max(rows, _FEWEST_DRAWN)]
    kept = []
    for index in drawn.tolist():
        image, value = images[index], int(values[index])
        alignment = Alignment(0.0, 0.0, None) if cut is None else align(image, value)
        if image.any() and (cut is None or alignment.confidence > cut):
            kept.append(Digit(index, value, image, alignment))
    return kept, len(drawn) - len(kept)


def _from_hub() -> tuple[np.ndarray, np.ndarray]:
    import datasets

    try:
        rows = datasets.load_dataset(HUB_ID, split="train+test").cast_column("image", datasets.Image(decode=False))
    except Exception as error:  # the Hub client's network errors share no base class
        raise OSError(
            f"Cannot load {HUB_ID} from the Hub ({error}). Name a folder of IDX files as the source, "
            "or name no source to use the embedded digits."
        ) from error
    images = [np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])).convert("L")) for row in rows]
    return np.stack(images), np.array(list(rows["label"]))


def _from_idx(source: Path) -> tuple[np.ndarray, np.ndarray]:
    found = [source] if source.is_file() else sorted(source.glob("[!.]*images?idx3?ubyte*"), reverse=True)
    # A folder often holds a file both packed and unpacked. The reversed order puts train before t10k.
    paths = {path.name.removesuffix(".gz"): path for path in found if path.is_file()}
    if not paths:
        raise ValueError(
            f"'{source}' holds no MNIST files such as train-images-idx3-ubyte.gz. "
            f"Name a folder that does, or '{HUB_ID}', or no source to use the embedded digits."
        )
    images, values = [], []
    for name, path in paths.items():
        images.append(_read_idx(path, 3))
        stem = name.replace("images", "labels").replace("idx3", "idx1")
        labels = next((p for p in (path.with_name(stem), path.with_name(f"{stem}.gz")) if p.is_file()), None)
        if labels is None:
            raise ValueError(f"'{path}' has no labels. Put {stem} or {stem}.gz beside it.")
        values.append(_read_idx(labels, 1))
        if len(images[-1]) != len(values[-1]) or images[-1].shape[1:] != (28, 28) or (values[-1] > 9).any():
            raise ValueError(f"'{path}' and '{labels}' must hold equally many 28×28 images and labels from 0 to 9.")
    return np.concatenate(images), np.concatenate(values)


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", data)
        if magic != 0x800 + dimensions:
            raise ValueError("wrong header")
        return np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (ValueError, OSError, EOFError, struct.error, zlib.error) as error:
        raise ValueError(f"'{path}' is not a whole IDX file ({error}). Download it again.") from error
