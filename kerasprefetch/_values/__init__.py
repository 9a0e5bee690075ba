"""Python values to tensors by a spec, and back; counting, taking and joining batches."""
