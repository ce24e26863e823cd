"""Write the workloads that a folder lacks: `python -m benchmarks.workloads FOLDER NAME...`."""

import sys
from pathlib import Path

import numpy as np

from benchmarks import graphs

# The class in keras.applications, and the side of the image. The weights are random.
NETWORKS = {
    "mobilenet_v2": ("MobileNetV2", 32),
    "densenet201": ("DenseNet201", 32),
    "vgg16": ("VGG16", 224),
    "resnet152": ("ResNet152", 32),
}
BATCH_SIZE = 700
CLASSES = 90


def network(architecture: str, side: int, **options):
    import keras

    keras.utils.set_random_seed(1)
    model = getattr(keras.applications, architecture)(weights=None, input_shape=(side, side, 3), **options)
    generator = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name in ("gamma", "beta", "moving_mean", "moving_variance"):  # or all would be equal, and merge
            weight.assign(generator.uniform(0.5, 1.5, weight.shape))
    return model


def frozen(model):
    import tensorflow as tf
    from tensorflow.python.framework import convert_to_constants

    traced = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape, name="x"), training=False)
    return convert_to_constants.convert_variables_to_constants_v2(traced).graph.as_graph_def(add_shapes=True)


def detector():
    """A network between two TensorFlow 1 loops over the images. The second suppresses boxes, class by class."""
    import tensorflow as tf

    v1, backbone = tf.compat.v1, frozen(network("MobileNetV2", 96, include_top=False))
    v1.disable_control_flow_v2()

    def best_boxes(rows):
        found = []
        for index in range(CLASSES):
            scores = tf.reshape(tf.slice(rows, [0, 4 + index], [-1, 1]), [-1])
            likely = tf.cast(tf.reshape(tf.where(scores > 0.1), [-1]), tf.int32)
            corners = tf.split(tf.gather(rows[:, :4], likely), 4, axis=1)
            boxes = tf.concat([tf.maximum(tf.minimum(corner, 1.0), 0.0) for corner in corners], 1)
            scores = tf.gather(scores, likely)
            kept = tf.image.non_max_suppression(boxes, scores, tf.minimum(100, tf.shape(boxes)[0]), 0.6)
            found.append(tf.gather(scores, kept) + tf.zeros_like(kept, tf.float32))
        scores = tf.concat(found, 0)
        return tf.cond(tf.size(scores) > 10, lambda: scores[:10], lambda: tf.pad(scores, [[0, 10 - tf.size(scores)]]))

    with tf.Graph().as_default() as graph:
        images = v1.placeholder(tf.float32, [None, None, None, 3], "x")
        resized = tf.map_fn(lambda image: tf.image.resize(image, [96, 96]), images)
        [features] = tf.import_graph_def(backbone, {"x": resized}, ["Identity:0"])
        head = np.random.default_rng(1).normal(size=[1, 1, 1280, 4 + CLASSES]).astype(np.float32)
        rows = tf.reshape(tf.sigmoid(tf.nn.conv2d(features, head, 1, "SAME")), [-1, 9, 4 + CLASSES])
        tf.identity(tf.map_fn(best_boxes, rows), "Identity")
    v1.enable_control_flow_v2()
    return graph.as_graph_def()


def write(path: Path) -> None:
    if path.name == "batch":
        path.mkdir()
        for index in range(BATCH_SIZE):
            (path / f"{index}.pb").write_bytes(graphs.ladder(4 + index % 32).SerializeToString())
    elif path.name == "efficientnet":
        network("EfficientNetB0", 64).export(str(path), verbose=False)
    elif path.name in NETWORKS:
        path.write_bytes(frozen(network(*NETWORKS[path.name], classifier_activation=None)).SerializeToString())
    elif path.name == "ladder_20k.pbtxt":
        path.write_text(str(graphs.ladder(20_000)))
    else:
        path.write_bytes((detector() if path.name == "detector" else graphs.ladder(200_000)).SerializeToString())


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        if not Path(sys.argv[1], wanted).exists():
            write(Path(sys.argv[1], wanted))
