"""Loops, steps, losses and metrics."""
