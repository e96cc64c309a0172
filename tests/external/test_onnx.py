import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.external.models import NUMBERS, answer, shop, train
from thalweg.models import StateError
from thalweg.models.external.own_model import OwnModel

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, VALUE = shop()
X = X.drop(columns="open").astype(dict.fromkeys(NUMBERS, np.float32))
LABELS = np.array(["low", "mid", "high"])[np.digitize(VALUE, [-1, 1])]


def pipeline(last, unknown="ignore"):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    texts, codes = (OneHotEncoder(handle_unknown=unknown, sparse_output=False) for _ in range(2))
    return make_pipeline(
        make_column_transformer((numbers, NUMBERS), (texts, ["town"]), (codes, ["gate"])), last
    )


def graph(*nodes, width=1, shape=(None, 2), tensors=()):
    ends = [("x", shape), ("y", (None, width))]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, size) for name, size in ends)
    body = helper.make_graph(nodes, "test", [x], [y], tensors)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def weights(width):
    return numpy_helper.from_array(np.arange(2 * width, dtype=np.float32).reshape(2, width) - 1, "w")


def load(model, features=(), classes=()):
    return OwnModel.from_file(model.SerializeToString(), features, classes)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    ("last", "y"),
    [
        (LogisticRegression(), LABELS),
        (LogisticRegression(), np.where(VALUE > 0, 7, -1)),
        (RandomForestClassifier(10, random_state=0), LABELS),
        (MLPClassifier(max_iter=20, random_state=0), LABELS),
    ],
)
def test_a_pipeline_with_an_input_for_each_column_gives_its_probabilities_in_any_batch(last, y, zipmap):
    trained = pipeline(last).fit(X, y)
    model = load(to_onnx(trained, X[:1], options={"zipmap": zipmap}))
    _, probabilities = answer(model, X)
    assert model.classes == list(map(str, trained.classes_))
    np.testing.assert_allclose(probabilities, trained.predict_proba(X), atol=1e-6, rtol=0)
    np.testing.assert_equal(answer(OwnModel(model.to_bytes()), X, size=7)[1], probabilities)


@pytest.mark.parametrize("zipmap", [True, False])
def test_a_matrix_from_onnxmltools_needs_names_and_gives_what_the_runtime_gives(zipmap):
    matrix = X[NUMBERS].to_numpy()
    trained = train(matrix, VALUE > 0)
    exported = onnxmltools.convert_lightgbm(
        trained, initial_types=[("x", FloatTensorType([None, 2]))], zipmap=zipmap
    )
    with pytest.raises(StateError, match="does not name its 2 features"):
        load(exported)
    _, probabilities = answer(load(exported, NUMBERS), X)
    _, expected = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"x": matrix})
    np.testing.assert_allclose(probabilities[:, 1], [row[1] for row in expected], atol=1e-6, rtol=0)
    np.testing.assert_allclose(probabilities[:, 1], trained.predict(matrix), atol=1e-6, rtol=0)


def test_a_regression_gives_values():
    trained = pipeline(RandomForestRegressor(5, random_state=0)).fit(X, VALUE)
    model = load(to_onnx(trained, X[:1]))
    values, probabilities = answer(model, X)
    assert (model.task, probabilities.shape) == ("regression", (len(X), 0))
    np.testing.assert_allclose(values, trained.predict(X), atol=1e-5)


def test_a_row_on_which_it_fails_has_no_answer_and_leaves_the_others_alone():
    trained = pipeline(LogisticRegression(), unknown="error").fit(X, LABELS)
    model, rows = load(to_onnx(trained, X[:1])), X[:4].astype({"gate": float})
    assert model.failure is None
    rows.loc[1, "town"], rows.loc[2, "gate"] = "a new town", np.nan
    targets, probabilities = answer(model, rows)
    assert np.isnan(targets).tolist() == [False, True, True, False]
    np.testing.assert_equal(probabilities[[0, 3]], answer(model, X[:4])[1][[0, 3]])
    assert "Unknown Category" in model.failure


def test_a_single_output_is_a_probability_only_if_classes_are_named():
    nodes = helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Sigmoid", ["z"], ["y"])
    network = graph(*nodes, shape=(1, 2), tensors=[weights(1)])
    values, _ = answer(load(network, NUMBERS), X.dropna())
    np.testing.assert_equal(answer(load(network, NUMBERS, ["no", "yes"]), X.dropna())[1][:, 1], values)


def test_graphs_that_cannot_serve_are_refused_by_cause():
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    for model, cause in (
        (graph(product, width=3, tensors=[weights(3)]), "end a classifier with a softmax"),
        (graph(product, shape=(None, 5, 2), tensors=[weights(1)]), "input 'x' is a tensor"),
        (graph(helper.make_node("RandomUniformLike", ["x"], ["y"]), width=2), "draws random numbers"),
        (graph(helper.make_node("NoSuchOperator", ["x"], ["y"])), "NoSuchOperator"),
    ):
        with pytest.raises(StateError, match=cause):
            load(model, NUMBERS)


@pytest.mark.parametrize("in_a_node", [False, True])
def test_tensors_in_other_files_are_refused_even_if_those_are_there(tmp_path, monkeypatch, in_a_node):
    product, constant = (
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("Constant", [], ["w"], value=weights(1)),
    )
    model = graph(constant, product) if in_a_node else graph(product, tensors=[weights(1)])
    assert load(model, NUMBERS).task == "regression"
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    with pytest.raises(StateError, match="keeps tensors in other files"):
        OwnModel.from_file((tmp_path / "model.onnx").read_bytes(), NUMBERS)


def test_a_file_that_is_cut_is_refused():
    file = to_onnx(pipeline(LogisticRegression()).fit(X, LABELS), X[:1]).SerializeToString()
    for end in range(1, len(file) - 50, 37):
        with pytest.raises(StateError, match="is damaged"):
            OwnModel.from_file(file[:end])
