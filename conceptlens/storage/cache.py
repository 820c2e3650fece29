"""The cache's place, its cap, and what lies in it. This imports nothing heavy, so `conceptlens cache` is quick."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from conceptlens.messages import InputError

DEFAULT_CAP_GB = 20.0
FEATURES, CALIBRATIONS = "features.diskcache", "calibrations"
# Each kind's paths, as a glob and more exactly. The folder may be one that holds other files too.
_KINDS = {
    "features": (FEATURES, FEATURES),
    "chat answers": ("answers.sqlite*", r"answers\.sqlite(-journal|-wal|-shm)?"),
    "calibrations": (f"{CALIBRATIONS}/*", r"[0-9a-f]{16}\.safetensors"),
    "converted backbones": ("openclip/*", r"[0-9a-f]{16}"),
}


def cache_folder() -> Path:
    return Path(os.environ.get("CONCEPTLENS_CACHE") or user_cache_path("conceptlens")).expanduser()


def cache_cap() -> int:
    """In bytes."""
    given = os.environ.get("CONCEPTLENS_CACHE_GB") or DEFAULT_CAP_GB
    with suppress(ValueError, OverflowError):
        if (cap := int(float(given) * 1e9)) >= 0:
            return cap
    raise InputError(f"CONCEPTLENS_CACHE_GB must be a number of gigabytes, such as 20, not '{given}'.")


def _our_paths(folder: Path, glob: str, name: str) -> list[Path]:
    return [path for path in folder.glob(glob) if re.fullmatch(name, path.name)]


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):  # another run evicted it
        return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size
    return 0


def _readable_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@dataclass(frozen=True)
class CacheInfo:
    """`sizes` has the bytes of "features", "chat answers", "calibrations" and "converted backbones".

    `cap` limits the first.
    """

    folder: Path
    cap: int
    sizes: dict[str, int]

    def __str__(self) -> str:
        lines = [f"  {kind:<20}{_readable_size(size):>9}" for kind, size in self.sizes.items()]
        lines[0] += f" of at most {_readable_size(self.cap)}"
        return "\n".join([str(self.folder), *lines])


def cache_info() -> CacheInfo:
    """Where the cache is, and what it holds. Downloaded models are in Hugging Face's cache, not here.

    >>> conceptlens.cache_info().sizes["features"]
    """
    folder = cache_folder()
    return CacheInfo(folder, cache_cap(), {kind: sum(map(_size, _our_paths(folder, *_KINDS[kind]))) for kind in _KINDS})


def clear_cache() -> CacheInfo:
    """Delete what conceptlens put into the cache, and nothing else. Return what it held.

    >>> print(conceptlens.clear_cache())
    """
    held = cache_info()
    for path in (path for kind in _KINDS for path in _our_paths(held.folder, *_KINDS[kind])):
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    return held
