"""Elements as `tf.Example` records, for the readers and writers of TFRecords and for serving."""

from kerasprefetch.data.example_format.layout import part_names, stored_dtypes
from kerasprefetch.data.example_format.parsing import parse, well_formed
from kerasprefetch.data.example_format.single import to_example

__all__ = ["parse", "part_names", "stored_dtypes", "to_example", "well_formed"]
