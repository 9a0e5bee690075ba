"""Whatever `fit` is given, to batches of what the model declares."""
