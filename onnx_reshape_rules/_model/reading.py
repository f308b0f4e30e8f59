"""Reading a model file, with an error that names the file and the cause when it cannot be read."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf import json_format, text_format  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from onnx_reshape_rules._model import weights
from onnx_reshape_rules._model.limits import MAX_NESTING

BINARY, ONNX_TEXT = "protobuf", "onnxtxt"
TEXT_NAMES = {ONNX_TEXT: "ONNX text", "textproto": "protobuf text", "json": "ONNX JSON"}
_LFS_POINTER = b"version https://git-lfs"
_IR_VERSION_TAG = b"\x08"  # a binary model starts with it, and no text does


class Stored(NamedTuple):
    """A model without its external weights, and the folder that their locations start from."""

    proto: onnx.ModelProto
    folder: Path


def format_of(path: Path) -> str:
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or BINARY


def read_model(path: Path) -> Stored:
    """External weights are checked but not loaded."""
    try:
        content = path.read_bytes()
        # 0.1.0 wrote binary under every name but .onnxtxt.
        proto = parse(content, BINARY if content.startswith(_IR_VERSION_TAG) else format_of(path))
        return Stored(proto, weights.follow_links(proto, path.parent, [path]))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def parse(content: bytes, format: str) -> onnx.ModelProto:
    if not content:
        raise ValueError("the file is empty")
    if content.startswith(_LFS_POINTER):
        raise ValueError("this is a Git LFS pointer; fetch the model with 'git lfs pull'")
    try:
        if format in TEXT_NAMES:
            proto = _parse_text(content.decode("utf-8-sig"), format)
        else:
            proto = onnx.load_model_from_string(content)
    except (onnx.parser.ParseError, json_format.ParseError, text_format.ParseError) as error:
        detail = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
        raise ValueError(f"not {TEXT_NAMES[format]}: {' '.join(detail.split())[:300]}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"not {TEXT_NAMES[format]}: it is not in UTF-8") from error
    except (DecodeError, RecursionError) as error:
        raise ValueError(
            f"not an ONNX model, or cut short, or nested more than {MAX_NESTING} subgraphs deep"
        ) from error
    if not proto.HasField("graph") or not (proto.opset_import or proto.ir_version in (1, 2)):
        raise ValueError("not an ONNX model, or cut short: it lacks a graph or an opset")
    return proto


def _parse_text(text: str, format: str) -> onnx.ModelProto:
    if format != ONNX_TEXT:
        return onnx.load_model_from_string(text, format)
    # Before onnx 1.24, the parser overflows its stack on deep nesting.
    depths = itertools.accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", text))
    if max(depths, default=0) > 2 * MAX_NESTING:
        raise ValueError(f"subgraphs are nested more than {MAX_NESTING} deep")
    return onnx.parser.parse_model(text)
