"""Tables of which each replica holds one shard: the rows that it owns and their optimizer state.

`placement` says where the replicas are, and `routing` carries values to their owners and back.
`lookups` joins the lookups of a step into one exchange, and `gradients` sends the gradients home.
`backups` and `export` move the rows to files, a block at a time.
"""
