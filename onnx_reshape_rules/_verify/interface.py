"""Whether a program that calls one model can call the other in the same way."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._model import graphs


def overridable(model: ir.Model) -> list[str]:
    """The inputs that have a default."""
    return [str(v.name) for v in model.graph.inputs if graphs.is_overridable(v, model)]


def difference(original: ir.Model, rewritten: ir.Model, may_freeze: bool) -> str | None:
    """How the inputs or outputs differ. With `may_freeze`, a default may become a constant."""
    models = original, rewritten
    outputs = [[value.name for value in model.graph.outputs] for model in models]
    needed = [[v.name for v in model.graph.inputs if not v.is_initializer()] for model in models]
    for kind, (before, after) in (("outputs", outputs), ("inputs", needed)):
        if before != after:
            return f"the {kind} are {after}, not {before}"
    old, new = ({value.name: value for value in model.graph.inputs} for model in models)
    for name in needed[0]:
        if None not in (old[name].type, new[name].type) and old[name].type != new[name].type:
            return f"the input {name!r} has the type {new[name].type}, not {old[name].type}"
    defaults = dict.fromkeys(overridable(rewritten))
    if gained := [name for name in defaults if name not in old]:
        return f"the initializer {gained[0]!r} has become an input"
    if not may_freeze and (lost := [n for n in overridable(original) if n not in defaults]):
        more = f" (nor are {len(lost) - 1} more)" if lost[1:] else ""
        return (
            f"{lost[0]!r} is no longer an input{more}, so a caller cannot override its default. "
            "To allow that, give --freeze-initializers or freeze_initializers=True"
        )
    return None
