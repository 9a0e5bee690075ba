import keras
import pytest

import kerasprefetch as kp
from tests.model import toys

L = keras.layers


def after_a_table(layer):
    tagger = toys.tagger()
    return kp.Model(tagger.input, layer(tagger.output))


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.Dense(2),
        lambda: L.Dropout(0.5),
        lambda: L.Conv1D(2, 2),
        lambda: L.Bidirectional(L.GRU(2)),
        lambda: L.TimeDistributed(L.Dense(2)),
        L.Flatten,
    ],
)
def test_a_stock_layer_on_ragged_data_is_named_with_the_wrappers(make):
    layer = make()
    with pytest.raises(ValueError, match=r"` does not take ragged.*MapValues.*Padded"):
        model = after_a_table(layer)
        model.compile("sgd", "mse")
        model.fit(toys.IDS, toys.CLASSES, verbose=0)


def test_a_subclassed_model_gets_the_advice_and_other_errors_stay_as_they_are():
    class Head(toys.SubclassedTagger):
        def __init__(self):
            super().__init__()
            self.head = L.Dense(2)

        def call(self, ids):
            return self.head(super().call(ids))

    with pytest.raises(ValueError, match="MapValues"):
        Head()(toys.IDS)
    with pytest.raises(ValueError, match="takes integer ids") as error:
        Head()([[0.5], []])
    assert "MapValues" not in str(error.value)


def test_pooling_that_is_wrong_only_for_empty_rows_gets_a_warning():
    with pytest.warns(UserWarning, match="RaggedPooling"):
        after_a_table(L.GlobalAveragePooling1D())
