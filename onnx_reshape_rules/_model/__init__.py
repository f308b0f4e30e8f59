"""Graphs, names, opsets and files. It knows nothing of shapes."""
