"""Tables of which each replica holds one shard: the rows that it owns and their optimizer state.

`placement` says where the replicas are, and `routing` carries values to their owners and back.
`lookups` joins the lookups of a step into one exchange, and `gradients` sends gradients to the
owners. `backups` and `export` move the rows to files, one block at a time.
"""
