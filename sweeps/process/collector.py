"""Python's garbage collector, which takes half the time of reading thousands of records and finds nothing in them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS = 200_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Not for training, where a few small objects in a cycle can hold large tensors."""
    before = gc.get_threshold()
    gc.set_threshold(NEW_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
