"""Pure functions from (input dims, output dims, what is allowed) to nodes, or to why not."""
