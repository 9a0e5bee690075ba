"""The private names of `keras.optimizers.Optimizer` that our optimizers and tables rely on."""

from collections.abc import Sequence
from typing import Any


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
