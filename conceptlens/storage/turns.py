"""Threads that share the models take turns, since tokenizers, hooks and compiled passes are not thread-safe."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

_models = Lock()
_door = Lock()  # held by the next in line, so that one who gives way cannot take the models straight back
_gives_way = ContextVar("gives_way", default=False)


def _wait() -> None:
    with _door:
        _models.acquire()


@contextmanager
def turn(gives_way: bool = False) -> Iterator[None]:
    """A long job `gives_way` between its steps."""
    _wait()
    token = _gives_way.set(gives_way)
    try:
        yield
    finally:
        _gives_way.reset(token)
        _models.release()


def give_way() -> None:
    """Call it only where no pass of a model is under way."""
    if _gives_way.get():
        _models.release()
        _wait()
