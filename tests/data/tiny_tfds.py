"""A real TensorFlow Datasets builder that needs no network."""

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True


def example(i):
    words = ["ab", "c", ""][: i % 4]
    chars = [list(word.encode()) for word in words]
    return {"id": i, "text": " ".join(words), "words": words, "chars": chars, "label": i % 2}


class TinySentences(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    # TensorFlow Datasets may fail to work this out inside a namespace package.
    code_path = tfds.core.Path(__file__)

    def _info(self):
        features = tfds.features
        return tfds.core.DatasetInfo(
            builder=self,
            features=features.FeaturesDict(
                {
                    "id": np.int64,
                    "text": features.Text(),
                    "words": features.Sequence(features.Text()),
                    "chars": features.Sequence(features.Sequence(np.int32)),
                    "label": features.ClassLabel(names=["even", "odd"]),
                }
            ),
            supervised_keys=("text", "label"),
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(0, 20), "test": self._generate_examples(20, 24)}

    def _generate_examples(self, start, stop):
        return ((i, example(i)) for i in range(start, stop))


def prepared(data_dir):
    builder = TinySentences(data_dir=data_dir)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=4)
    builder.download_and_prepare(download_config=config)
    return builder
