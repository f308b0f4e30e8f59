"""The rules that only `optimize` runs, on ops other than Reshape and its kin.

They may change the last bits of a float, and they rewrite weights.
"""
