"""Converting MetaGraphs and SavedModels on disk, and loading the results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

import graphxform as gx
from tests.oracle.support import assert_equal, v1

PIPELINES = {
    "none": "none",
    "standard": "standard",
    "ties": "infer-shapes(annotate=true) tie-dynamic-shapes",
    "unwrapped": "standard unwrap-islands",
}

every_pipeline = pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)


def converted(source: Path, target: Path, pipeline: str = "standard", *, tags: Any = None, **saving: Any) -> Path:
    module = gx.load(source, tags=tags)
    gx.transform(module, pipeline)
    gx.save(module, target, **saving)
    return target


def message(folder: Path) -> Any:
    return loader_impl.parse_saved_model(str(folder))


@contextmanager
def serving(folder: Path, tags: tuple[str, ...] = ("serve",), **options: Any) -> Iterator[Any]:
    """The session loader, as a function that runs a signature with only its own feeds."""
    with v1.Session(graph=tf.Graph()) as session:
        signatures = v1.saved_model.load(session, list(tags), str(folder), **options).signature_def

        def call(key: str, /, **feeds: Any) -> Any:
            find, signature = v1.saved_model.get_tensor_from_tensor_info, signatures[key]
            fetches = {name: find(info) for name, info in signature.outputs.items()}
            return session.run(fetches, {find(signature.inputs[name]): value for name, value in feeds.items()})

        yield call


def arrays(results: Any) -> list[Any]:
    return [tensor.numpy() for tensor in tf.nest.flatten(results, expand_composites=True)]


def assert_both_loaders_give(folder: Path, expected: Any, **feeds: Any) -> None:
    """Check the default signature in a session, and after `tf.saved_model.load`."""
    with serving(folder) as call:
        assert_equal(call("serving_default", **feeds), expected, exact=False)
    loaded = tf.saved_model.load(str(folder))
    results = loaded.signatures["serving_default"](**{key: tf.constant(value) for key, value in feeds.items()})
    assert_equal({key: value.numpy() for key, value in results.items()}, expected, exact=False)


def save_meta(prefix: Path, fetch: Any = (), feeds: Any = None, **options: Any) -> Any:
    """Save the default graph with its variables at their first values, and then run it."""
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.train.Saver(**options).save(session, str(prefix))
        return session.run(fetch, feeds)
