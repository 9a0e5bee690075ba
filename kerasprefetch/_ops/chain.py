"""Exact inference in a linear-chain CRF, on ragged rows and without padding.

`transitions` is `[tags + 1, tags + 1]`. Its last row scores the first tag of a sentence, and its
last column the last tag. Each pass handles one position of all rows at a time, so it takes as many
steps as the longest row has tokens, and does work only for real tokens.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from kerasprefetch._ops import padding, rows
from kerasprefetch._ops.tags import Spans, TagSet

_IMPOSSIBLE = -1e30
# Sums over paths are matrix products of probabilities. In float64 these are exact if no transition
# scores more than this far below the best one, so a forbidden transition gets this score.
_FLOOR = -300.0
_ATTRIBUTE = "kerasprefetch_chain"


@dataclasses.dataclass(frozen=True)
class Chain:
    """The distribution over the tag sequences of each row of a batch.

    Attributes:
        tags: The tag set.
        transitions: The transition scores, with forbidden ones at the floor.
        log_marginals: `[tokens, tags]`, the log probability of each tag at each token.
        prefixes: `[tokens, tags]`, the log weight of all paths that lead up to a tag, with its own
            score, up to a constant per token.
        suffixes: The same for the paths that go on from a tag.
        path: The best sequence of tag ids of each row.
    """

    tags: TagSet
    transitions: tf.Tensor
    log_marginals: tf.Tensor
    prefixes: tf.Tensor
    suffixes: tf.Tensor
    path: tf.RaggedTensor

    def log_conditionals(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """The log probability of each tag given the one before. A row's sum is its likelihood."""
        before, _ = self.tags.neighbours(ids)
        logits = self.suffixes + tf.gather(self.transitions[:, :-1], before)
        return _pick(tf.nn.log_softmax(logits), ids.values)

    def span_probabilities(self, spans: Spans) -> tf.Tensor:
        """For spans of `path`, the probability of a span with those tags and those two edges."""
        ids, joins = self.path.values, tf.constant(self.tags.joins, tf.float64)
        before, after = self.tags.neighbours(self.path)

        def stops(ends: tf.Tensor, step: int, weights: tf.Tensor, beyond: tf.Tensor) -> tf.Tensor:
            """The probability that the token one `step` from each end is not in the span."""
            scores, same = (m if step > 0 else tf.transpose(m) for m in (self.transitions, joins))
            tag, goes_on = tf.gather(ids, ends), tf.gather(beyond, ends) < self.tags.size
            outer = tf.gather(weights, tf.where(goes_on, ends + step, ends))
            choices = tf.nn.softmax(outer + tf.gather(scores[:, :-1], tag))
            return tf.where(
                goes_on, tf.reduce_sum(choices * (1 - tf.gather(same[:, :-1], tag)), 1), 1
            )

        running = tf.cumsum(self.log_conditionals(self.path))
        rest = tf.gather(running, spans.lasts) - tf.gather(running, spans.firsts)
        inside = tf.exp(tf.gather(_pick(self.log_marginals, ids), spans.firsts) + rest)
        opens = stops(spans.firsts, -1, self.prefixes, before)
        return inside * opens * stops(spans.lasts, 1, self.suffixes, after)


def infer(scores: tf.RaggedTensor, transitions: tf.Tensor, tags: TagSet) -> Chain:
    """The chain of `[rows, (tokens), tags]` scores. A graph computes only what it uses."""
    splits = tf.cast(scores.row_splits, tf.int64)
    values = tf.maximum(tf.cast(scores.values, tf.float64), _IMPOSSIBLE)
    hard = tf.where(tags.allowed, tf.cast(transitions, tf.float64), _IMPOSSIBLE)
    soft = tf.maximum(hard - tf.stop_gradient(tf.reduce_max(hard)), _FLOOR)
    prefixes = tf.ensure_shape(_sum_paths(values, splits, soft, False), values.shape)
    suffixes = tf.ensure_shape(_sum_paths(values, splits, tf.transpose(soft), True), values.shape)
    path = _best_path(*(tf.stop_gradient(tf.cast(x, tf.float32)) for x in (values, hard)), splits)
    log_marginals = tf.nn.log_softmax(prefixes + suffixes - values)
    return Chain(tags, soft, log_marginals, prefixes, suffixes, scores.with_values(path))


def attach(chain: Chain, result: rows.Rows) -> None:
    """Lets `of` find `chain`. Keras hands a loss nothing but the model's output."""
    setattr(rows.flat_values(result), _ATTRIBUTE, chain)


def of(result: rows.Rows) -> Chain | None:
    """The chain behind the output of a CRF layer, or `None` for any other tensor."""
    return getattr(rows.flat_values(result), _ATTRIBUTE, None)


def _pick(values: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """`values[i, ids[i]]`."""
    return tf.gather_nd(values, tf.stack([tf.range(tf.size(ids)), ids], axis=1))


_SPLITS = tf.TensorSpec([None], tf.int64)
_DOUBLES, _FLOATS = (tf.TensorSpec([None, None], dtype) for dtype in (tf.float64, tf.float32))


# The passes are functions so that eager code does not loop in Python, and is traced only once.
@tf.function(
    input_signature=[_DOUBLES, _SPLITS, _DOUBLES, tf.TensorSpec([], tf.bool)], autograph=False
)
def _sum_paths(
    scores: tf.Tensor, splits: tf.Tensor, transitions: tf.Tensor, reverse: tf.Tensor
) -> tf.Tensor:
    """The forward algorithm, from the start of each row or from its end."""
    factors = tf.exp(transitions[:-1, :-1])

    def advance(state: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.matmul(tf.nn.softmax(state), factors))

    return _scan(scores, splits, transitions[-1, :-1], advance, reverse)


@tf.function(input_signature=[_FLOATS, _FLOATS, _SPLITS], autograph=False)
def _best_path(scores: tf.Tensor, transitions: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """Viterbi from the end of each row, and then the best choice at each token from its start."""
    inner = transitions[:-1, :-1]

    def retreat(state: tf.Tensor) -> tf.Tensor:
        # Totals that grew along a long row would lose the digits that decide between tags.
        state -= tf.reduce_max(state, axis=1, keepdims=True)
        return tf.reduce_max(state[:, None] + inner, axis=2)

    def choose(state: tf.Tensor) -> tf.Tensor:
        return tf.gather(inner, tf.argmax(state, axis=1))

    best_suffixes = _scan(scores, splits, transitions[:-1, -1], retreat, True)
    totals = _scan(best_suffixes, splits, transitions[-1, :-1], choose, False)
    return tf.argmax(totals, axis=1, output_type=tf.int32)


def _scan(
    scores: tf.Tensor,
    splits: tf.Tensor,
    first: tf.Tensor,
    advance: Callable[[tf.Tensor], tf.Tensor],
    reverse: tf.Tensor | bool,
) -> tf.Tensor:
    """For each token, its scores plus `advance` of the result before it, or plus `first`."""
    lengths = rows.lengths(splits)
    row, position = padding.coordinates(splits)
    position = tf.where(reverse, tf.gather(lengths, row) - 1 - position, position)
    # Tokens are packed by position, longest row first, so the rows that go on are always a prefix.
    rank = tf.math.invert_permutation(tf.argsort(lengths, direction="DESCENDING"))
    steps = tf.maximum(tf.cast(tf.reduce_max(tf.pad(lengths, [[0, 1]])), tf.int32), 1)
    active = tf.math.unsorted_segment_sum(tf.ones_like(position, tf.int32), position, steps + 1)
    places = tf.gather(tf.cumsum(active, exclusive=True), position) + tf.gather(rank, row)

    def array() -> tf.TensorArray:
        return tf.TensorArray(scores.dtype, steps, infer_shape=False, element_shape=[None, None])

    # Unlike a gather, a scatter has a dense gradient.
    packed = array().split(tf.scatter_nd(places[:, None], scores, tf.shape(scores)), active[:-1])

    def step(i: tf.Tensor, carried: tf.Tensor, results: tf.TensorArray) -> tuple:
        state = carried + packed.read(i)
        return i + 1, advance(state[: active[i + 1]]), results.write(i, state)

    _, _, results = tf.while_loop(
        lambda i, *_: i < steps,
        step,
        (0, tf.tile(first[None], [active[0], 1]), array()),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None]), tf.TensorShape(None)),
    )
    origins = tf.math.invert_permutation(places)
    return tf.scatter_nd(origins[:, None], results.concat(), tf.shape(scores))
