"""The embedding table: lookup, pooling, and its plain, dynamic, sharded and compact forms."""
