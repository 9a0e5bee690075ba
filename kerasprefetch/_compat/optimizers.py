"""The private names of `keras.optimizers.Optimizer` that our optimizers and tables rely on."""

from collections.abc import Sequence
from typing import Any

import keras


class OptimizerHooks:
    """Gives public names to two hooks of `keras.optimizers.Optimizer`. List it first."""

    def clip(self, gradients: Sequence[Any]) -> Sequence[Any]:
        """The gradients after `clipnorm`, `global_clipnorm` or `clipvalue`."""
        raise NotImplementedError

    def position_of(self: Any, variable: Any) -> int:
        """Where `variable`, or a replica's copy of it, stood among those given to `build`."""
        return self._get_variable_index(variable)

    def _clip_gradients(self, grads: Sequence[Any]) -> Sequence[Any]:
        return self.clip(grads)


def row_state(optimizer: Any, variable: keras.Variable) -> list[tuple[keras.Variable, Any]]:
    """The state that a Keras optimizer keeps for each row of `variable`, and where it starts.

    A start of `None` stands for the row's own value. Optimizers that wrap others are looked into.
    """
    inner = [*getattr(optimizer, "optimizers", ()), getattr(optimizer, "inner_optimizer", None)]
    found = [state for each in inner if each is not None for state in row_state(each, variable)]
    if not optimizer.built:
        return found
    index = optimizer._trainable_variables_indices.get(optimizer._var_key(variable))
    if index is None:
        return found
    starts = {
        "_accumulators": getattr(optimizer, "initial_accumulator_value", 0.0),
        "_model_variables_moving_average": None,
    }
    for name, slots in vars(optimizer).items():
        slot = None
        if isinstance(slots, dict):
            slot = slots.get(variable.path)
        elif isinstance(slots, list) and name not in ("_variables", "_trainable_variables"):
            slot = slots[index] if len(slots) == len(optimizer._trainable_variables) else None
        if isinstance(slot, keras.Variable) and slot.shape[:1] == variable.shape[:1]:
            found.append((slot, starts.get(name, 0.0)))
    return found
