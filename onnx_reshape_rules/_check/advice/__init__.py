"""The mildest option that clears what a cleanup leaves, found by really running the rules."""
