"""Work on a whole table, a block of rows at a time, so that no second copy is ever in memory."""

from collections.abc import Iterator

_VALUES_PER_BLOCK = 1 << 20


def spans(num_rows: int, width: int) -> Iterator[slice]:
    """Consecutive blocks that cover `num_rows` rows."""
    step = max(1, _VALUES_PER_BLOCK // max(width, 1))
    return (slice(start, min(start + step, num_rows)) for start in range(0, num_rows, step))
