"""Peak memory with a 1 GiB table, and whether dropped models and exports leave any behind.

python -m benchmarks.memory
"""

import argparse
import gc
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness

TEXTS, LABELS = ["a fine film", "dull"], [1, 0]


def _resident() -> float:
    """The megabytes that this process holds."""
    gc.collect()
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _peaks(kind: str, megabytes: int, folder: str) -> dict[str, float]:
    import keras
    import numpy as np
    import tensorflow as tf

    import kerasprefetch as kp

    shape, rng, peaks = (megabytes * 2**12, 64), np.random.default_rng(0), {}
    vectors = np.ones(shape, "float32") if kind == "weights=" else None
    floor = _resident()

    def note(stage: str) -> None:
        peaks[stage] = (harness.peak_megabytes() - floor) / megabytes
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.

    ids = keras.Input((None,), dtype="int64", ragged=True)
    if kind == "dynamic":
        table = kp.layers.DynamicEmbedding(*shape, "mean")
    else:
        table = kp.layers.EmbeddingBag(*shape, weights=vectors)
    model = kp.Model(ids, keras.layers.Dense(1)(table(ids)))
    model.compile(kp.optimizers.RowwiseAdagrad(), "mse")
    note("build")
    # One epoch that uses every row.
    order = rng.permutation(shape[0]).astype("int32")
    data = tf.data.Dataset.from_tensor_slices(order.reshape(-1, 256, 32))
    del order
    model.fit(data.map(lambda x: (tf.RaggedTensor.from_tensor(x), tf.ones(256))), verbose=0)
    note("train")
    if kind == "weights=":
        return peaks
    for stage, run in {
        "save_weights": lambda: model.save_weights(f"{folder}/m.weights.h5"),
        "load_weights": lambda: model.load_weights(f"{folder}/m.weights.h5"),
        "int8 export": lambda: kp.export(model, f"{folder}/export", quantize="int8"),
        "save .keras": lambda: model.save(f"{folder}/m.keras"),
    }.items():
        run()
        note(stage)
    return peaks


def _load_peak(megabytes: int, folder: str) -> float:
    import keras

    import kerasprefetch  # noqa: F401

    floor = _resident()
    keras.saving.load_model(f"{folder}/m.keras")
    return (harness.peak_megabytes() - floor) / megabytes


def peak(megabytes: int) -> None:
    print(f"Peak memory above the import, as a multiple of a table of {megabytes} MiB, width 64")
    for kind in ("random", "weights=", "dynamic"):
        with tempfile.TemporaryDirectory() as folder:
            peaks = harness.in_fresh_process(_peaks, kind, megabytes, folder)
            if "save .keras" in peaks:
                peaks["load .keras"] = harness.in_fresh_process(_load_peak, megabytes, folder)
        print(f"  {kind:10}" + "  ".join(f"{k} {v:.2f}" for k, v in peaks.items()), flush=True)


def _repeat(name: str, count: int) -> tuple[float, float]:
    import keras

    import kerasprefetch as kp

    def classifier() -> kp.Model:
        model = kp.models.text_classifier(2)
        model.fit(TEXTS, LABELS, verbose=0)
        return model

    def build() -> None:
        classifier()
        keras.backend.clear_session()

    sizes = []
    with tempfile.TemporaryDirectory() as folder:
        action: Callable[[], object] = build
        if name == "exports":
            model = classifier()
            action = lambda: kp.export(model, folder, quantize="int8")  # noqa: E731
        for number in range(1, count + 1):
            action()
            sizes.append(_resident() if number in (5, count) else gc.collect())
    return sizes[4], sizes[-1]


def leaks(models: int, exports: int) -> None:
    print("Resident megabytes after the fifth, after the last, and their ratio")
    for name, count in (("text classifiers", models), ("exports", exports)):
        fifth, last = harness.in_fresh_process(_repeat, name, count)
        print(f"  {count:4} {name:20}{fifth:7.0f}{last:7.0f}{last / fifth:7.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["peak", "leaks"])
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--exports", type=int, default=50)
    args = parser.parse_args()
    if args.only != "leaks":
        peak(args.megabytes)
    if args.only != "peak":
        leaks(args.models, args.exports)
