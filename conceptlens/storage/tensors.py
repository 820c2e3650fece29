"""Cached tensors. diskcache keeps the cap and lets runs share the folder."""

import io
import os
import shutil
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import diskcache
import torch

from conceptlens.messages import logger
from conceptlens.storage.cache import FEATURES, cache_cap, cache_folder
from conceptlens.storage.sealed import seal, unseal

T = TypeVar("T")

# A write-ahead log fails on network disks, and mapped pages would count as our memory. Checksums stand in for syncing.
_SQLITE = {"sqlite_journal_mode": "truncate", "sqlite_mmap_size": 0, "sqlite_synchronous": 0}
_WRITERS = 4


class _BytesOnly(diskcache.Disk):
    """A store that never loads a pickle. It gives memory that tensors can share."""

    def fetch(self, mode: int, filename: str, value: object, read: bool) -> bytearray:
        if mode != diskcache.core.MODE_BINARY:
            return bytearray(value if mode == diskcache.core.MODE_RAW and isinstance(value, bytes) else b"")
        with super().fetch(mode, filename, value, read=True) as file:
            file.readinto(content := bytearray(os.fstat(file.fileno()).st_size))
        return content


class TensorCache:
    """The least recently used go first. A damaged entry counts as missing, and a broken cache costs only time."""

    def __init__(self) -> None:
        self.folder, self.cap = cache_folder() / FEATURES, cache_cap()
        self._store: diskcache.Cache | None = None
        self._warned = False
        self._writers: ThreadPoolExecutor | None = None
        self._writes, self._unwritten = deque[Future[None]](), dict[str, torch.Tensor]()

    def _try(self, use: Callable[[diskcache.Cache], T]) -> T | None:
        try:
            if self._store is None:
                limits = {"size_limit": self.cap, "cull_limit": 0, "eviction_policy": "least-recently-used"}
                self._store = diskcache.Cache(self.folder, disk=_BytesOnly, **limits, **_SQLITE)
            return use(self._store)
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            self._store = None
            if type(error) is sqlite3.DatabaseError:  # its subclasses mean a lock or a full disk, not damage
                shutil.rmtree(self.folder, ignore_errors=True)
            elif not self._warned:
                logger.warning("Cannot use the cache (%s), so work is repeated. Set CONCEPTLENS_CACHE.", error)
                self._warned = True
            return None

    def __contains__(self, key: str) -> bool:
        return key in self._unwritten or bool(self._try(lambda store: key in store))

    def get(self, key: str) -> torch.Tensor | None:
        if (waiting := self._unwritten.get(key)) is not None:
            return waiting
        found = unseal(self._try(lambda store: store.get(key)) or bytearray())
        return None if found is None else found[0]["tensor"]

    def _write(self, entries: Mapping[str, torch.Tensor]) -> None:
        def write(store: diskcache.Cache) -> None:
            for key, tensor in entries.items():
                if len(content := seal({"tensor": tensor})) <= self.cap:
                    is_a_file = len(content) >= store.disk_min_file_size  # given bytes, it writes line by line
                    store.set(key, io.BytesIO(content) if is_a_file else content, read=is_a_file)
            store.cull()

        self._try(write)
        for key in entries:
            self._unwritten.pop(key, None)

    def put_all(self, entries: Mapping[str, torch.Tensor]) -> None:
        if self._writers is None:
            self._write(entries)
            return
        while len(self._writes) >= 2 * _WRITERS:  # a slow disk must not fill the memory
            self._writes.popleft().result()
        self._unwritten.update(entries)
        self._writes.append(self._writers.submit(self._write, entries))

    def put(self, key: str, tensor: torch.Tensor) -> None:
        self.put_all({key: tensor})

    @contextmanager
    def writing_behind(self) -> Iterator[None]:
        """Within, entries are written beside the caller's work. At the end they are all on disk."""
        with ThreadPoolExecutor(min(torch.get_num_threads(), _WRITERS)) as self._writers:
            try:
                yield
            finally:
                self._writers = None
        while self._writes:
            self._writes.popleft().result()

    def drop(self, key: str) -> None:
        self._try(lambda store: store.delete(key))

    def agreed(self, key: str, compute: Callable[[], torch.Tensor]) -> torch.Tensor:
        """An entry that may come out otherwise each time. Of runs that make it at once, all get the first one's."""
        if (found := self.get(key)) is None:
            made = compute()
            self._try(lambda store: store.add(key, seal({"tensor": made})))
            if (found := self.get(key)) is None:  # a damaged entry is in the way
                found = made
                self.put(key, found)
        return found

    def tensors(self, keys: Sequence[str], compute: Callable[[list[int]], Iterable[torch.Tensor]]) -> torch.Tensor:
        """The stacked entries of `keys`. `compute` makes those that are missing, given their places in `keys`."""
        found = {place: tensor for place, key in enumerate(keys) if (tensor := self.get(key)) is not None}
        if missing := [place for place in range(len(keys)) if place not in found]:
            with torch.no_grad():
                made = compute(missing)
                rows = made.cpu() if isinstance(made, torch.Tensor) else [tensor.cpu() for tensor in made]
            found.update(zip(missing, rows, strict=True))
            self.put_all({keys[place]: found[place] for place in missing})
        return torch.stack([found[place] for place in range(len(keys))])
