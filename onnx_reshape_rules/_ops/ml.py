"""The domain ai.onnx.ml, which scikit-learn's and LightGBM's converters write."""

from __future__ import annotations

from onnx_reshape_rules._dims.poly import Dim, product
from onnx_reshape_rules._dims.unknowns import FROM_DATA
from onnx_reshape_rules._ops.call import Call, NotKnown, Transfer
from onnx_reshape_rules._ops.elementwise import same_shape
from onnx_reshape_rules._ops.facts import Fact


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


def _regressor(name: str, default: int | None) -> Transfer:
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


_SAME_SHAPE = "Binarizer CategoryMapper Imputer LabelEncoder Normalizer Scaler"

TRANSFERS: dict[str, Transfer] = {
    "ArrayFeatureExtractor": array_feature_extractor,
    "CastMap": cast_map,
    "DictVectorizer": dict_vectorizer,
    "FeatureVectorizer": feature_vectorizer,
    "LinearClassifier": linear_classifier,
    "LinearRegressor": _regressor("targets", 1),
    "OneHotEncoder": one_hot_encoder,
    "SVMClassifier": svm_classifier,
    "SVMRegressor": lambda call: Fact((_samples(call), 1)),
    "TreeEnsembleClassifier": tree_classifier,
    **dict.fromkeys(("TreeEnsemble", "TreeEnsembleRegressor"), _regressor("n_targets", None)),
    **dict.fromkeys(_SAME_SHAPE.split(), same_shape),
}
