"""Legalization patterns for the suppression of boxes."""

import math

import numpy as np

from graphxform import DType, Node, Rewriter, rule
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Builder, Term
from graphxform.targets.openvino import ADAPTED


@rule("NonMaxSuppressionV3", "NonMaxSuppressionV4", counts="thresholds raised by a rounding")
def spare_equal_overlaps(node: Node, rw: Rewriter) -> Node | None:
    """For a runtime that also suppresses a box whose overlap equals the threshold."""
    boxes, scores, count, overlap, *others = node.inputs
    if ADAPTED in node.attrs or overlap.dtype != DType.float32:
        return None
    b, single = Builder(rw), np.finfo(np.float32)
    above = (b.term(overlap) * (1 + float(single.eps))).at_least(float(single.tiny))
    # TensorFlow takes none above 1, so for that threshold the boxes are shrunk to points, which never overlap.
    corners = b.term(boxes) * (b.term(overlap) < 1).to(boxes.dtype)
    inputs = b.value_of(corners), scores, count, b.value_of(above.at_most(1))
    new = rw.add(node.op, *inputs, *others, like=node)
    new.attrs[ADAPTED] = True
    return new


@decomposition("NonMaxSuppressionV5")
def suppress_hard(node: Node, rw: Rewriter, boxes: Term, scores: Term, *settings: Term) -> list[Term] | None:
    """With a sigma of 0, no score is lowered."""
    if any(tensors.numbers(settings[-1])):
        return None
    b = boxes.builder
    picks, count = map(b.term, rw.add("NonMaxSuppressionV4", *node.inputs[:-1], like=node).outputs)
    is_real = tensors.count_to(b, picks.apply("Size")) < count
    padded = tensors.pad(scores, [0], [1])  # so that the padding's index is valid without any box
    return [picks, is_real.choose(tensors.gather(padded, picks), 0), count]


@decomposition("CombinedNonMaxSuppression")
def suppress_each_class(node: Node, rw: Rewriter, boxes: Term, scores: Term, *settings: Term) -> list[Term]:
    """One suppression for each example and class, and then the best of all that they keep."""
    b, (per_class, in_all, overlap, least) = boxes.builder, settings
    [examples], [classes] = (tensors.known_sizes(rw, node.inputs[1], axes) for axes in (slice(1), slice(2, 3)))
    [variants] = tensors.known_sizes(rw, node.inputs[0], slice(2, 3))
    size = in_all.at_most(per_class * classes) if node.attrs["pad_per_class"] else in_all
    slots, results = tensors.count_to(b, per_class), []
    for example in map(b.integers, range(examples)):
        own_boxes, own_scores = (tensors.gather(each, example) for each in (boxes, scores))
        places, values = [], []
        for label in range(classes):
            column = tensors.gather(own_scores, b.integers(label), 1)
            corners = tensors.gather(own_boxes, b.integers(label % variants), 1)
            inputs = corners, column, per_class, overlap, least
            picks, count = b.add_several("NonMaxSuppressionV4", inputs, pad_to_max_output_size=True)
            places.append(picks * variants + label % variants)
            values.append((slots < count).choose(tensors.gather(column, picks), -math.inf))
        padded = tensors.pad(tensors.concat(values, 0), [0], [size], b.number(-math.inf))
        best, order = b.add_several("TopKV2", [padded, size])
        is_real = best > -math.inf
        order = is_real.choose(order, 0)
        found = tensors.gather(own_boxes.reshape([-1, 4]), tensors.gather(tensors.concat(places, 0), order))
        found = found.at_least(0).at_most(1) if node.attrs["clip_boxes"] else found
        labels = order.apply("FloorDiv", per_class).real()
        total = tensors.reduce(is_real.to(DType.int32), "Sum", [0])
        results.append([tensors.unsqueeze(is_real, [1]).choose(found, 0), is_real.choose(best, 0), labels, total])
    return [b.add("Pack", parts) for parts in zip(*results, strict=True)]
