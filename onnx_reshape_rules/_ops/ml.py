"""The domain ai.onnx.ml, which scikit-learn's and LightGBM's converters write."""

from __future__ import annotations

import onnx_ir as ir

from onnx_reshape_rules._dims.poly import Dim, product
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops.call import Call, NotKnown, ShapeFunction
from onnx_reshape_rules._ops.elementwise import same_shape, unary_roles
from onnx_reshape_rules._ops.facts import Fact
from onnx_reshape_rules._ops.op import NoRoles, Op, each, not_stated
from onnx_reshape_rules._ops.roles import row_roles
from onnx_reshape_rules._ops.types import FIRST, FLOAT, TypeSource, held_by

_T = ir.DataType


def _samples(call: Call) -> Dim:
    """A vector is one sample."""
    dims = call.maybe_dims()
    if dims is None or len(dims) not in (1, 2):
        return call.fresh("samples")
    return dims[0] if len(dims) == 2 else 1


def _length_of(call: Call, *names: str) -> int:
    """The length of whichever of these attributes is given."""
    for name in names:
        if values := call.attr(name, None):
            return len(values)
    raise NotKnown


def _classes(call: Call) -> int:
    return _length_of(call, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _classified(call: Call, scores: Dim | None) -> list[Fact]:
    samples = _samples(call)
    return [Fact((samples,)), Fact((samples, call.fresh("scores") if scores is None else scores))]


def linear_classifier(call: Call) -> list[Fact]:
    rows = _length_of(call, "intercepts")
    return _classified(call, 2 if rows == 1 and _classes(call) == 2 else rows)


def svm_classifier(call: Call) -> list[Fact]:
    classes = _classes(call)
    # Without probabilities there is a score for each pair of classes, or one for each class.
    return _classified(call, classes if classes == 2 or call.attr("prob_a", None) else None)


def tree_classifier(call: Call) -> list[Fact]:
    return _classified(call, _classes(call))


def _regressor(name: str, default: int | None) -> ShapeFunction:
    def regress(call: Call) -> Fact:
        targets = call.attr(name, default)
        return Fact((_samples(call), call.fresh("targets") if targets is None else targets))

    return regress


def array_feature_extractor(call: Call) -> Fact:
    return Fact((*(call.dims()[:-1] or (1,)), product(call.dims(1))))


def feature_vectorizer(call: Call) -> Fact:
    return Fact((_samples(call), sum(call.attr("inputdimensions"))))


def dict_vectorizer(call: Call) -> Fact:
    return Fact((1, _length_of(call, "int64_vocabulary", "string_vocabulary")))


def cast_map(call: Call) -> Fact:
    is_sparse = call.attr("map_form", "DENSE") == "SPARSE"
    return Fact((1, call.attr("max_map", 1) if is_sparse else call.fresh("count", FROM_DATA)))


def one_hot_encoder(call: Call) -> Fact:
    return Fact((*call.dims(), _length_of(call, "cats_int64s", "cats_strings")))


def _opposite_category(call: Call) -> ir.DataType | None:
    given = FIRST(call)
    return given and (_T.INT64 if given == _T.STRING else _T.STRING)


def _cast_map_type(call: Call) -> ir.DataType | None:
    return _T.__members__.get(str(call.attr("cast_to", "TO_FLOAT")).removeprefix("TO_"))


_LABELS = held_by(
    classlabels_strings=_T.STRING, classlabels_ints=_T.INT64, classlabels_int64s=_T.INT64
)
_ENCODED = held_by(
    values_tensor=None, values_int64s=_T.INT64, values_floats=_T.FLOAT, values_strings=_T.STRING
)


def _by_row(shape: ShapeFunction, *types: TypeSource) -> Op:
    return Op(shape, row_roles, types, not_stated)


_OPS = {
    "ArrayFeatureExtractor": _by_row(array_feature_extractor, FIRST),
    "Binarizer": Op(same_shape, unary_roles, (FIRST,)),
    "CastMap": Op(cast_map, NoRoles.NO_TENSOR, (_cast_map_type,)),
    "CategoryMapper": Op(same_shape, unary_roles, (_opposite_category,)),
    "DictVectorizer": Op(dict_vectorizer, NoRoles.NO_TENSOR),
    "FeatureVectorizer": Op(feature_vectorizer, NoRoles.UNTESTED, (FLOAT,), not_stated),
    "Imputer": _by_row(same_shape, FIRST),
    "LabelEncoder": Op(same_shape, unary_roles, (_ENCODED,)),
    "LinearClassifier": _by_row(linear_classifier, _LABELS, FLOAT),
    "LinearRegressor": _by_row(_regressor("targets", 1), FLOAT),
    **each("Normalizer Scaler", _by_row(same_shape, FLOAT)),
    "OneHotEncoder": _by_row(one_hot_encoder, FLOAT),
    "SVMClassifier": _by_row(svm_classifier, _LABELS, FLOAT),
    "SVMRegressor": _by_row(lambda call: Fact((_samples(call), 1)), FLOAT),
    "TreeEnsemble": _by_row(_regressor("n_targets", None), FIRST),
    "TreeEnsembleClassifier": _by_row(tree_classifier, _LABELS, FLOAT),
    "TreeEnsembleRegressor": _by_row(_regressor("n_targets", None), FLOAT),
}
OPS = {f"ai.onnx.ml.{name}": op for name, op in _OPS.items()}
