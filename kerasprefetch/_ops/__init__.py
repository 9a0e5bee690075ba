"""Plain tensor functions. Nothing here imports Keras."""
