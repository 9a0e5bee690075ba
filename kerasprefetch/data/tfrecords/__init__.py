"""Folders of `tf.Example` records."""
