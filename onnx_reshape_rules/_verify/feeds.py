"""The inputs that a user brings."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Feed = Mapping[str, Any]
Feeds = Feed | Iterable[Feed] | str | os.PathLike[str]


def listed(feeds: Feeds) -> list[Feed]:
    if isinstance(feeds, str | os.PathLike):
        try:
            with np.load(feeds) as archive:
                return [dict(archive)]
        except OSError as error:
            raise ValueError(f"{feeds}: {error.strerror}") from error
        except (EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{feeds}: not an .npz file of named arrays") from error
    found = [feeds] if isinstance(feeds, Mapping) else list(feeds)
    if not found or not all(isinstance(feed, Mapping) for feed in found):
        raise TypeError("feeds must be a dict of arrays, a list of such, or an .npz file's path")
    return found
