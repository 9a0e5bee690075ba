"""Moving preprocessing into the input pipeline."""
