"""Write the workloads that a folder lacks: `python -m benchmarks.workloads FOLDER NAME...`."""

import sys
from pathlib import Path

import numpy as np

from benchmarks import graphs

# The class in keras.applications, and the side of the image. The weights are random.
NETWORKS = {"mobilenet_v2": ("MobileNetV2", 32), "densenet201": ("DenseNet201", 32), "vgg16": ("VGG16", 224)}
BATCH_SIZE = 700


def frozen_network(name: str) -> bytes:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework import convert_to_constants

    architecture, side = NETWORKS[name]
    keras.utils.set_random_seed(1)
    model = getattr(keras.applications, architecture)(
        weights=None, input_shape=(side, side, 3), classifier_activation=None
    )
    generator = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name in ("gamma", "beta", "moving_mean", "moving_variance"):  # or all would be equal, and merge
            weight.assign(generator.uniform(0.5, 1.5, weight.shape))
    traced = tf.function(model).get_concrete_function(tf.TensorSpec([None, side, side, 3], name="x"), training=False)
    frozen = convert_to_constants.convert_variables_to_constants_v2(traced)
    return frozen.graph.as_graph_def(add_shapes=True).SerializeToString()


def write(folder: Path, name: str) -> None:
    if name == "batch":
        (folder / name).mkdir()
        for index in range(BATCH_SIZE):
            (folder / name / f"{index}.pb").write_bytes(graphs.ladder(4 + index % 32).SerializeToString())
    else:
        data = graphs.ladder(200_000).SerializeToString() if name == "ladder_200k" else frozen_network(name)
        (folder / name).write_bytes(data)


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        if not Path(sys.argv[1], wanted).exists():
            write(Path(sys.argv[1]), wanted)
