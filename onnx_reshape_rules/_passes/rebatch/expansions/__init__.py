"""Rewriting the nodes that samples reach in an awkward way as nodes that are easy to lift."""
