"""Rewriting ops that have no axis for the samples as simpler ops that have one."""
