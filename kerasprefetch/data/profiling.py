"""Measures an input pipeline, and says what to change."""

import collections
import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasprefetch import _validation
from kerasprefetch.data.batching import elements, lengths

_BAR_WIDTH = 30
_MUCH_PADDING = 0.2
_MUCH_WAITING = 0.1


@dataclasses.dataclass(frozen=True, repr=False)
class Profile:
    """What `profile` measured. It prints as a table.

    Attributes:
        elements: The number of elements read. In a dataset of batches, each row is one.
        batches: The number of batches read, or `None` for a dataset of single elements.
        elements_per_second: The rate over the whole run, `step` included.
        padding_share: The fraction of the batches that is padding, or that would be if ragged and
            sparse batches were padded. `None` without batches or without a variable axis.
        first_wait_seconds: The time until the first batch came.
        wait_seconds: The time spent waiting for all batches, the first included.
        wait_share: The fraction of the time spent waiting and not in `step`; `None` without one.
            The first batch is left out, since it pays for filling buffers and tracing.
        histogram: How many elements have each length.
        advice: What to try next.
    """

    elements: int
    batches: int | None
    elements_per_second: float
    padding_share: float | None
    first_wait_seconds: float
    wait_seconds: float
    wait_share: float | None
    histogram: dict[int, int]
    advice: str

    def __repr__(self) -> str:
        read = "not batched" if self.batches is None else f"in {self.batches:,} batches"
        waiting = f"{self.wait_seconds:.3f} s ({self.first_wait_seconds:.3f} s for the first)"
        if self.wait_share is not None:
            waiting += f", then {self.wait_share:.0%} of the time"
        rows = {
            "elements": f"{self.elements:,}, {read}",
            "elements per second": f"{self.elements_per_second:,.0f}",
            "padding": "-" if self.padding_share is None else f"{self.padding_share:.1%}",
            "waiting": waiting,
            **_histogram_rows(self.histogram),
            "advice": self.advice,
        }
        width = max(map(len, rows))
        return "\n".join(f"{label:<{width}}  {value}".rstrip() for label, value in rows.items())


def profile(
    dataset: tf.data.Dataset,
    *,
    step: Callable[[Any], Any] | None = None,
    length: lengths.Length = None,
    batched: bool | None = None,
    max_seconds: float = 5.0,
) -> Profile:
    """Reads `dataset` and reports its speed, padding, waiting time and lengths, with advice.

    In a dense batch, zeros or empty strings at the end of a row are taken for padding. Where that
    is wrong, let `length` name a part that holds the true lengths.

    Args:
        dataset: Batches, or single elements.
        step: Called with each batch, such as a training step, to find how long it waits.
        length: What to measure: a key, a tuple index or a function, as in `bucket_by_length`.
        batched: Whether `dataset` holds batches. By default this is guessed from the shapes.
        max_seconds: Reading stops this long after the first batch, if the dataset has not ended.

    Returns:
        A `Profile`, which prints as a table.

    >>> rows = tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[1], [2, 2, 2, 2]]))
    >>> report = kp.data.profile(rows.apply(kp.data.ragged_batch(2)))
    >>> report.padding_share, report.histogram
    (0.375, {1: 1, 4: 1})
    """
    lengths.check(length)
    _validation.one_of("batched", batched, (None, False, True))
    max_seconds = _validation.positive_number("max_seconds", max_seconds)
    if step is not None and not callable(step):
        raise _validation.bad_argument("step", "a function", step)
    elements.check_parts("profile", dataset, bool(batched))
    spec = dataset.element_spec
    guessed = batched is None
    batched = _may_be_batches(spec) if guessed else bool(batched)
    measure = _measurer(spec, length, batched)

    counts: collections.Counter[int] = collections.Counter()
    sizes: collections.Counter[int] = collections.Counter()
    slots = 0
    first_wait = wait = work = 0.0
    start = asked = time.perf_counter()
    deadline = None
    for item in dataset:
        came = time.perf_counter()
        if step is not None:
            step(item)
        done = time.perf_counter()
        if deadline is None:
            first_wait, deadline = came - asked, done + max_seconds
        else:
            wait, work = wait + came - asked, work + done - came
        sizes[_count_rows(item) if batched else 1] += 1
        if measure is not None:
            row_lengths, width = measure(item)
            counts.update(row_lengths.tolist())
            slots += len(row_lengths) * width
        asked = time.perf_counter()
        if asked > deadline:
            break
    seconds = time.perf_counter() - start

    if guessed and batched and measure is None and len(sizes) > 2:
        # Vectors of many sizes are not batches of scalars, but elements of many lengths.
        batched, counts, sizes = False, sizes, collections.Counter({1: sizes.total()})
    rows = sum(size * times for size, times in sizes.items())
    tokens = sum(size * times for size, times in counts.items())
    padding = 1 - tokens / max(slots, 1) if slots else 0.0
    report = Profile(
        elements=rows,
        batches=sizes.total() if batched else None,
        elements_per_second=rows / seconds,
        padding_share=padding if batched and counts else None,
        first_wait_seconds=first_wait,
        wait_seconds=first_wait + wait,
        wait_share=wait / (wait + work) if step is not None and wait else None,
        histogram=dict(sorted(counts.items())),
        advice="",
    )
    return dataclasses.replace(report, advice=_advise(report))


def _may_be_batches(spec: Any) -> bool:
    parts = elements.parts(spec)
    if any(part.shape.rank == 0 or getattr(part, "ragged_rank", 1) < 1 for part in parts):
        return False
    return bool(parts) and len({part.shape[0] for part in parts} - {None}) <= 1


def _count_rows(batch: Any) -> int:
    return int(elements.parts(batch)[0].shape[0])


def _measurer(
    spec: Any, length: lengths.Length, batched: bool
) -> Callable[[Any], tuple[np.ndarray, int]] | None:
    """A function from a batch or an element to its rows' lengths and their padded width."""
    place = None
    if not callable(length):
        if batched and (length is not None or not lengths.locate(spec, None, batched)):
            spec = elements.map_parts(_open_width, spec)
        if not (place := lengths.locate(spec, length, batched)):
            return None

    def measure(item: Any) -> tuple[np.ndarray, int]:
        if callable(length):
            sizes = lengths.call(length, item if type(item) is tuple else (item,), batched)
        elif place is not None:
            part, axis = elements.parts(item)[place[0]], place[1]
            if axis is None:
                sizes = part
            elif not batched:
                sizes = _shape(part)[axis]
            elif isinstance(part, tf.RaggedTensor):
                sizes = lengths.ragged_sizes(part, axis) if axis else np.diff(part.row_splits)
            elif isinstance(part, tf.SparseTensor):
                sizes = lengths.sparse_sizes(part)[:, axis]
            else:
                return _unpadded_sizes(part.numpy(), axis + 1), part.shape[axis + 1]
        sizes = np.atleast_1d(sizes)
        return sizes, int(sizes.max(initial=0))

    return measure


def _open_width(spec: Any) -> Any:
    """Takes ids or tokens of a fixed width for rows that were padded to it."""
    tokens = isinstance(spec, tf.TensorSpec) and (spec.dtype.is_integer or spec.dtype == tf.string)
    if tokens and spec.shape.rank > 1 and not elements.variable_axes(spec, 1):
        return tf.TensorSpec([None, None, *spec.shape[2:]], spec.dtype)
    return spec


def _shape(part: Any) -> Any:
    return part.bounding_shape() if isinstance(part, tf.RaggedTensor) else part.shape


def _unpadded_sizes(batch: np.ndarray, axis: int) -> np.ndarray:
    """How far along `axis` each row holds anything but zeros or empty strings."""
    others = tuple(other for other in range(1, batch.ndim) if other != axis)
    used = batch.astype(bool).any(axis=others)
    return (used * np.arange(1, used.shape[1] + 1)).max(axis=1, initial=0)


def _histogram_rows(histogram: dict[int, int]) -> dict[str, str]:
    """Bins that double in width, since lengths have a long tail."""
    bins: collections.Counter[int] = collections.Counter()
    for size, count in histogram.items():
        bins[size.bit_length()] += count
    rows = {}
    for bits in range(min(bins, default=0), max(bins, default=-1) + 1):
        low, high = 2**bits // 2, 2**bits - 1
        bar = "#" * -(-bins[bits] * _BAR_WIDTH // max(bins.values()))
        label = f"length {low}" if low == high else f"length {low}-{high}"
        rows[label] = f"{bar:<{_BAR_WIDTH}}  {bins[bits]:,}"
    return rows


def _advise(report: Profile) -> str:
    if not report.elements:
        return "The dataset is empty: check its files and filters."
    if report.batches is None:
        return "Batch it with `ragged_batch` or `bucket_by_length`, and profile the batches."
    advice = []
    if (report.wait_share or 0) > _MUCH_WAITING:
        advice.append(
            "The step waits for its input: read in batches, cut them with `batched=True`, and end "
            "with `stage` or `prefetch_to_device`."
        )
    if (report.padding_share or 0) > _MUCH_PADDING:
        advice.append(
            "A model that pads wastes much here: use `bucket_by_length` or `batch_by_tokens`, "
            "or raise their `pool_size`."
        )
    if advice:
        return " ".join(advice)
    if report.wait_share is None:
        return "Little padding. Pass `step` to see whether the input keeps up with the model."
    return "The input keeps up, with little padding: speed up the model, not the pipeline."
