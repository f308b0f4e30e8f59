"""All that the library knows of other software's bugs and habits, in files named by the culprit.

docs/runtimes.md lists them, and tests/runtimes/test_bugs.py fails for each one that is gone.
"""
