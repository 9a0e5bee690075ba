"""Replicas and workers."""
