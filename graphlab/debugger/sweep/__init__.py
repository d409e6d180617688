"""``sweep``: one check over a whole data set, here or on a cluster."""
