"""Nothing that a rewrite does not own is lost or doubled, in any field of onnx.proto."""

import collections
import copy
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_reshape_rules import cleanup, infer_shapes, optimize, rebatch
from onnx_reshape_rules._model import weights
from onnx_reshape_rules._model.protos import from_proto, to_proto
from tests.support import assert_outputs, parse, rewrite, runs

ENTRY_POINTS = {
    "cleanup": cleanup,
    "optimize": optimize,
    "shapes": infer_shapes,
    "rebatch": rebatch,
}
COMMANDS = {
    "cleanup": ["clean"],
    "optimize": ["clean", "--optimize"],
    "shapes": ["clean", "--annotate"],
    "rebatch": ["rebatch"],
}
FLOAT = onnx.TensorProto.FLOAT
MAP = helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(FLOAT, []))


def sparse(name):
    values, indices = np.array([5, 7], "f"), np.array([1, 3])
    return helper.make_sparse_tensor(
        numpy_helper.from_array(values, name), numpy_helper.from_array(indices), [4]
    )


def tag(part, name):
    part.doc_string = f"<{name} doc>"
    part.metadata_props.add(key="key", value=f"<{name} metadata>")


def annotate(graph, name, scale):
    annotation = graph.quantization_annotation.add(tensor_name=name)
    annotation.quant_parameter_tensor_names.add(key=f"<{name} scale>", value=scale)


def place(node, value):
    """Puts a node on two devices, with one of its values split along the last axis."""
    placement = node.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    spec = placement.sharding_spec.add(tensor_name=value, device=[-1, 1])
    spec.index_to_device_group_map.add(key=-1, value=[0, 1])
    dim = spec.sharded_dim.add(axis=-1)
    dim.simple_sharding.add(dim_value=4, num_shards=2)
    dim.simple_sharding.add(dim_param="rest", num_shards=1)


def tagged_model():
    """A Reshape is respelled, another goes, and two scales are alike. All else can stay."""
    model = parse("""(float[1,2,4] x, float[1,4] both)
        => (float[1,8] y, float[1,4] both, float[1,4] z)
        <float[4,4] w = {1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}, int64[3] same = {1,2,4},
         int64[1] rest = {-1}, float scale = {0.5}, float twin = {0.5}, float inner = {0.25},
         float[1,2,4] m, float[1,2,4] r> {
        [gone] g = Reshape(x, same)
        [product] m = MatMul(g, w)
        [softmax] r = Softmax<axis=-1>(m)
        n = Shape<end=1>(r)
        t = Concat<axis=0>(n, rest)
        [respelled] y = Reshape<allowzero=1>(r, t)
        node_scale = Constant<value=float {0.125}>()
        [loop] z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            body = body (float[1] e) => (float[1] o) { [inside] o = Tanh(e) }>(both) }""")
    model.ir_version, model.model_version, model.domain = 11, 7, "<domain>"
    model.producer_name, model.producer_version = "<producer>", "<version>"
    model.configuration.add(name="pair", num_devices=2, device=["<first>", "<second>"])
    graph, body = model.graph, model.graph.node[-1].attribute[-1].g
    graph.name = "<graph>"
    nodes = {node.name: node for node in weights.nodes_in(model) if node.name not in ("", "gone")}
    for name, part in {"model": model, "graph": graph, "body": body, **nodes}.items():
        tag(part, name)
    tag(graph.initializer[0], "w")
    nodes["softmax"].attribute[0].doc_string = "<attribute>"
    for node in nodes.values():
        place(node, node.input[0])
    for info in (graph.input[0], graph.output[0], *graph.value_info, *body.input, *body.output):
        tag(info, info.name)
        info.type.denotation = f"<{info.name} type>"
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.denotation = f"<{info.name} dim {axis}>"
    scales = {"x": "scale", "w": "twin", "m": "node_scale", "y": "scale", "both": "twin"}
    for name, scale in scales.items():
        annotate(graph, name, scale)
    annotate(body, "o", "inner")
    return model


def tags(model):
    found = collections.Counter(re.findall("<[a-z 0-9]+>", str(model.SerializeToString())))
    nodes = [node for node in weights.nodes_in(model) if node.device_configurations]
    found.update(f"{node.name} is placed" for node in nodes for _ in node.device_configurations)
    return found


def dangling(model):
    """The names that an annotation or a sharding gives, and that lead nowhere."""
    bodies = [body for body, _ in weights.bodies_in(model)]
    graphs = [body for body in bodies if isinstance(body, onnx.GraphProto)]
    defined = {name for node in weights.nodes_in(model) for name in node.output}
    defined |= {part.name for graph in graphs for part in (*graph.input, *graph.initializer)}
    defined |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    for one in (one for graph in graphs for one in graph.quantization_annotation):
        yield from {one.tensor_name, *(e.value for e in one.quant_parameter_tensor_names)} - defined
    for node in weights.nodes_in(model):
        specs = (spec for one in node.device_configurations for spec in one.sharding_spec)
        yield from {spec.tensor_name for spec in specs} - {*node.input, *node.output}


@pytest.fixture(params=["proto", "ir", "command"])
def twice(request, command, tmp_path):
    """Gives the results of one run of an entry point, and of a second."""

    def once(name, model):
        if request.param == "command":
            onnx.save(model, path := tmp_path / "m.onnx")
            code, out, error = command(*COMMANDS[name], path, "-o", path)
            assert code == 0, out + error
            return onnx.load(path)
        before = copy.deepcopy(model)
        if request.param == "ir":
            return to_proto(ENTRY_POINTS[name](from_proto(before)), model)
        result = ENTRY_POINTS[name](model)
        assert model == before
        return result

    return lambda name, model: (first := once(name, model), once(name, first))


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_descriptions_stay_once(twice, name):
    model = tagged_model()
    expected = tags(model)
    if name == "rebatch":  # it writes all Reshapes anew
        expected = collections.Counter({k: n for k, n in expected.items() if "respelled" not in k})
    for result in twice(name, model):
        assert dict(tags(result)) == dict(expected)
        assert list(dangling(result)) == []
        assert (result.model_version, result.configuration) == (7, model.configuration)
        nodes = {node.name: node for node in weights.nodes_in(result)}
        assert nodes["softmax"].device_configurations == model.graph.node[2].device_configurations
        if name != "rebatch":  # the sharding follows the value that takes the place of `g`
            (spec,) = nodes["product"].device_configurations[0].sharding_spec
            assert spec.tensor_name == nodes["product"].input[0]


def test_devices_stay_under_onnxscripts_rewriter():
    def placed(model):
        return {n.name for n in weights.nodes_in(model) if n.device_configurations}

    model = tagged_model()
    result = rewrite(copy.deepcopy(model))
    assert "respelled" in placed(result) == placed(cleanup(model))
    assert "placement" not in str(result)


def odd_model():
    """It has an op that we do not know, with an attribute of each type, and a function."""
    model = parse("""(float[1,4] x) => (float[1,4] y, float[4] unknown) <float[4] hollow> {
        holes = Constant()
        a = Add(x, holes)
        b = Add(a, hollow)
        i = Identity(b)
        y = local.f:first<gain=2.0>(i)
        unknown = my.Op() }
        <domain: "local", overload: "first", opset_import: ["": 18]>
        f <gain, slope: float = 0.5> (v) => (w) {
            k = LeakyRelu<alpha: float = @slope>(v) w = Elu<alpha: float = @gain>(k) }""")
    model.ir_version = 11
    model.opset_import.extend(
        helper.make_opsetid(domain, 1)
        for domain in {"my", "local"} - {opset.domain for opset in model.opset_import}
    )
    graph, function = model.graph, model.functions[0]
    graph.node[0].attribute.append(helper.make_attribute("sparse_value", sparse("")))
    graph.sparse_initializer.append(sparse("hollow"))
    annotate(graph, "hollow", "x")
    function.value_info.extend(helper.make_tensor_value_info(n, FLOAT, [None, 4]) for n in "vk")
    for name, part in zip(
        ("f", "v", "k", "hollow"), (function, *function.value_info, *graph.value_info)
    ):
        tag(part, name)
    kinds = [FLOAT, *(getattr(onnx.TensorProto, n) for n in ("INT32", "INT64", "UINT64", "DOUBLE"))]
    tensors = [helper.make_tensor("", kind, [1], [3]) for kind in kinds]
    tensors += [numpy_helper.from_array(np.array(array)) for array in ([1.5], ["text"])]
    tensors[0].segment.begin, tensors[0].segment.end = 0, 1
    tag(tensors[0], "segment")
    plain = helper.make_tensor_type_proto(FLOAT, [2, "n"])
    types = [helper.make_sequence_type_proto(plain), helper.make_optional_type_proto(plain)]
    types += [helper.make_sparse_tensor_type_proto(FLOAT, [2]), MAP]
    types.append(onnx.TypeProto(opaque_type={"domain": "my", "name": "Handle"}))
    body = parse("(float[?] p) => (float[?] q) { q = Neg(p) }").graph
    single = {"f": 0.5, "i": 1, "s": "s", "t": tensors[0], "g": body, "tp": plain}
    lists = {"floats": [0.5], "ints": [1], "strings": [b"\xff"], "tensors": tensors}
    lists |= {"graphs": [body], "type_protos": types, "sparse_tensors": [sparse("t")]}
    attributes = {**single, **lists, "sparse_tensor": sparse("s")}
    graph.node[-1].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    return without_empty_domains(model)


def without_empty_domains(model):
    """The parser sets them, and to protobuf's `==` that differs from leaving them out."""
    for node in weights.nodes_in(model):
        if not node.domain:
            node.ClearField("domain")
    return model


@pytest.mark.parametrize("name", ["cleanup", "optimize", "shapes"])
def test_what_onnx_ir_cannot_hold(twice, name, caplog):
    model = odd_model()
    for result in twice(name, model):
        assert "invalid" not in caplog.text
        assert result.graph.node[-1] == model.graph.node[-1]
        assert result.graph.sparse_initializer == model.graph.sparse_initializer
        assert result.graph.quantization_annotation == model.graph.quantization_annotation
        if name != "optimize":  # it inlines functions, and makes Constants initializers
            assert result.graph.node[0] == model.graph.node[0]
            assert tags(result) == tags(model)
        if name == "cleanup":
            assert result.functions == model.functions


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_sparse_constant_keeps_its_values(twice, name):
    model = parse("(float[1,4] x) => (float[1,4] y) { k = Constant() n = Neg(k) y = Add(x, n) }")
    model.graph.node[0].attribute.append(helper.make_attribute("sparse_value", sparse("")))
    for result in twice(name, model):
        assert_outputs(result, runs(model, [{"x": np.arange(4, dtype="f")[None]}]))


@pytest.mark.parametrize("name", ["cleanup", "optimize", "shapes"])
def test_maps_keep_their_types(twice, name):
    model = parse("(float[2] x, float m) => (float[2] y) { n = my.Op(m) y = my.Op(x, n) }")
    model.graph.input[1].type.CopyFrom(helper.make_optional_type_proto(MAP))
    tag(model.graph.value_info.add(name="n", type=MAP), "n")
    for result in twice(name, model):
        assert result.graph == model.graph


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_an_external_tensor_keeps_its_checksum(name):
    model = parse("(float[1,400] x) => (float[1,400] y) { i = Identity(x) y = Add(i, w) }")
    weight = model.graph.initializer.add(name="w", data_type=FLOAT, dims=[400], data_location=1)
    weights.update_entries(weight, {"location": "w.data", "checksum": "5a", "basepath": "."})
    tag(weight, "w")
    assert list(ENTRY_POINTS[name](model).graph.initializer) == [weight]


def test_these_models_fill_every_field():
    def filled(message):
        for field, value in message.ListFields():
            yield field.full_name
            if field.message_type:
                for item in [value] if hasattr(value, "ListFields") else value:
                    yield from filled(item)

    def declared(kind, seen):
        seen.add(kind)
        for field in kind.fields:
            yield field.full_name
            if field.message_type not in (None, *seen) and field.name != "training_info":
                yield from declared(field.message_type, seen)

    missing = set(declared(onnx.ModelProto.DESCRIPTOR, set()))
    missing -= {*filled(tagged_model()), *filled(odd_model())}
    # A model with training_info is refused, and the test above has the other two.
    assert {name.split(".")[-1] for name in missing} == {
        "training_info",
        "external_data",
        "data_location",
    }


def test_a_call_that_has_devices_is_not_inlined():
    model = odd_model()
    model.configuration.add(name="pair", num_devices=2)
    place(call := model.graph.node[-2], "y")
    assert optimize(model).graph.node[-2].device_configurations == call.device_configurations
