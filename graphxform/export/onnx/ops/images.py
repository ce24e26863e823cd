"""Resizing, cropping and recolouring images, and suppressing overlapping boxes."""

import math
from collections.abc import Sequence

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export.onnx import moves
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr
from graphxform.export.onnx.ops.reductions import top, total
from graphxform.export.onnx.registry import translates
from graphxform.ir.node import Node

_F32 = DType.float32


def _scale(node: Node, old: Expr, new: Expr) -> Expr:
    """How far apart the output's pixels are in the input, rounded as TensorFlow does."""
    if not node.attrs["align_corners"]:
        return old.to(_F32) / new.to(_F32)
    return (new > 1).choose((old - 1).to(_F32) / (new - 1).at_least(1).to(_F32), old.to(_F32) / new.to(_F32))


def _new_sizes(node: Node, b: Builder, size: Expr) -> list[Expr]:
    proved = b.input(_F32, b.facts.shape(node.outputs[0]))
    return [b.constant(proved.size(1 + axis) or moves.item(size.to(DType.int64), axis)) for axis in range(2)]


@translates("ResizeNearestNeighbor")
def resize_nearest(node: Node, b: Builder, x: Expr, size: Expr) -> Expr:
    """ONNX's Resize rounds its scale otherwise, and so may pick the next pixel. It serves where both repeat pixels."""
    x, picks, repeats = moves.moved(moves.ranked(x, 4), -1, 1), [], []
    for axis, new in enumerate(_new_sizes(node, b, size), 2):
        old = moves.dim(x, axis)
        places = (moves.count_to(b, new).to(_F32) + (0.5 if node.attrs.get("half_pixel_centers") else 0)) * _scale(
            node, old, new
        )
        floor = places.apply("Floor")
        nearest = floor + (places - floor >= 0.5).to(_F32) if node.attrs["align_corners"] else floor
        picks.append(nearest.to(DType.int64).at_most(old - 1))
        if (known := picks[-1].known) is not None and (count := x.size(axis)):
            factor = len(known) // count
            if factor in (1, 2, 4, 8, 16, 32) and np.array_equal(known, np.repeat(range(count), factor)):
                repeats.append(factor)
    if len(repeats) == 2 and x.dtype == _F32:
        settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        result = x.apply("Resize", None, b.constant([1, 1, *repeats], _F32), **settings).shaped([None] * 4)
    else:
        result = moves.gather(moves.gather(x, picks[1], 3), picks[0], 2)
    return moves.moved(result, 1, -1)


@translates("ResizeBilinear")
def resize_bilinear(node: Node, b: Builder, x: Expr, size: Expr) -> Expr:
    x = moves.moved(moves.ranked(x, 4), -1, 1).to(_F32)
    mode = (
        "align_corners"
        if node.attrs["align_corners"]
        else "half_pixel"
        if node.attrs.get("half_pixel_centers")
        else "asymmetric"
    )
    sizes = moves.vector(b, [*moves.dims(x)[:2], *_new_sizes(node, b, size)])
    result = x.apply("Resize", None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    return moves.moved(result.shaped([None] * 4), 1, -1)


@translates("CropAndResize")
def crop_and_resize(node: Node, b: Builder, images: Expr, boxes: Expr, owners: Expr, size: Expr) -> Expr:
    images, boxes = moves.ranked(images, 4), moves.ranked(boxes, 2)
    sizes, places, inside = moves.dims(images), [], []
    for axis in range(2):
        low, high = (moves.gather(boxes, b.constant([column]), 1) for column in (axis, axis + 2))
        count, last = moves.item(size.to(DType.int64), axis), (sizes[1 + axis] - 1).to(_F32)
        step = (high - low) * last / (count - 1).at_least(1).to(_F32)
        place = (count > 1).choose(low * last + moves.count_to(b, count).to(_F32) * step, (low + high) * 0.5 * last)
        place = moves.unsqueeze(place, [2 - axis])
        inside.append((place >= 0) & (place <= last))
        places.append(inside[-1].choose(place, 0))
    pixels = moves.merge_leading(images, 3)
    first_rows = moves.unsqueeze(moves.ranked(owners, 1).to(DType.int64), [1, 2]) * sizes[1]

    def at(y: Expr, x: Expr) -> Expr:
        return moves.gather(pixels, (first_rows + y.to(DType.int64)) * sizes[2] + x.to(DType.int64)).to(_F32)

    floors, ceilings = ([place.apply(op) for place in places] for op in ("Floor", "Ceil"))
    parts = [place - floor for place, floor in zip(places, floors, strict=True)]
    if node.attrs["method"] == "nearest":
        result = at(*(floor + (part >= 0.5).to(_F32) for floor, part in zip(floors, parts, strict=True)))
    else:
        down, across = (moves.unsqueeze(part, [3]) for part in parts)
        upper, lower = (_between(at(y, floors[1]), at(y, ceilings[1]), across) for y in (floors[0], ceilings[0]))
        result = _between(upper, lower, down)
    return moves.unsqueeze(inside[0] & inside[1], [3]).choose(result, node.attrs["extrapolation_value"])


def _between(low: Expr, high: Expr, part: Expr) -> Expr:
    return low + (high - low) * part


def _hue_and_ends(images: Expr) -> tuple[Expr, Expr, Expr]:
    """Each pixel's hue in sixths of a turn, and the least and the greatest of its channels."""
    red, green, blue = moves.split(images, [1, 1, 1], 3, -1)
    low, high = red.at_most(green).at_most(blue), red.at_least(green).at_least(blue)
    span = high - low
    others = green.equals(high).choose((blue - red) / span + 2, (red - green) / span + 4)
    hue = (span > 0).choose(red.equals(high).choose((green - blue) / span, others), 0)
    return (hue < 0).choose(hue + 6, hue), low, high


def _coloured(hue: Expr, low: Expr, high: Expr) -> Expr:
    """The inverse of `_hue_and_ends`."""
    parts = moves.concat([abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4)], -1)
    return _between(low, high, parts.at_least(0).at_most(1))


def _saturation(low: Expr, high: Expr) -> Expr:
    return (high > 0).choose((high - low) / high, 0)


@translates("AdjustHue")
def adjust_hue(node: Node, b: Builder, images: Expr, turns: Expr) -> Expr:
    hue, low, high = _hue_and_ends(images)
    hue = hue + turns * 6
    return _coloured(hue - (hue / 6).apply("Floor") * 6, low, high)


@translates("AdjustSaturation")
def adjust_saturation(node: Node, b: Builder, images: Expr, factor: Expr) -> Expr:
    hue, low, high = _hue_and_ends(images)
    return _coloured(hue, high - high * (_saturation(low, high) * factor).at_least(0).at_most(1), high)


@translates("RGBToHSV")
def to_hsv(node: Node, b: Builder, images: Expr) -> Expr:
    hue, low, high = _hue_and_ends(images)
    return moves.concat([hue / 6, _saturation(low, high), high], -1)


@translates("HSVToRGB")
def to_rgb(node: Node, b: Builder, images: Expr) -> Expr:
    hue, saturation, value = moves.split(images, [1, 1, 1], 3, -1)
    return _coloured(hue * 6, value - value * saturation, value)


def _suppressed(boxes: Expr, scores: Expr, count: Expr, overlap: Expr, least: Expr | None) -> Expr:
    """The example, the class and the box of each that is kept, for boxes `[examples, boxes, 4]`."""
    b = boxes.builder
    settings = [
        moves.vector(b, [moves.index(count)]),
        *(moves.reshape(each.to(_F32), [1]) for each in (overlap, least) if each),
    ]
    return b.emit("NonMaxSuppression", [boxes, scores, *settings], [DType.int64], {})[0].shaped([None, 3])


@translates("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4")
def suppress(node: Node, b: Builder, boxes: Expr, scores: Expr, count: Expr, *thresholds: Expr) -> list[Expr]:
    overlap = thresholds[0] if thresholds else b.constant(node.attrs["iou_threshold"], _F32)
    least = thresholds[1] if thresholds[1:] else b.constant(np.finfo("f").min, _F32)
    kept = _suppressed(moves.unsqueeze(boxes, [0]), moves.unsqueeze(scores, [0, 1]), count, overlap, least)
    return _padded(node, count, [moves.gather(kept, b.constant(2), 1)])


def _padded(node: Node, count: Expr, results: Sequence[Expr]) -> list[Expr]:
    found = moves.dim(results[0], 0)
    missing = moves.index(count) - found if node.attrs.get("pad_to_max_output_size") else 0
    return [*(moves.pad(each, [0], [missing]) for each in results), found]


@translates("NonMaxSuppressionV5")
def suppress_softly(node: Node, b: Builder, boxes: Expr, scores: Expr, count: Expr, *settings: Expr) -> list[Expr]:
    """Each box that is taken lowers the scores of the others, by how much they overlap it."""
    overlap, least, sigma = (moves.scalar(each) for each in settings)
    boxes, scores = (
        moves.pad(moves.ranked(boxes, 2), [0, 0], [1, 0]),
        moves.pad(moves.ranked(scores, 1), [0], [1], -math.inf),
    )
    one, other = moves.split(boxes, [2, 2], 2, 1)
    low, high = one.at_most(other), one.at_least(other)
    areas, is_soft = _area(high - low), sigma > 0
    rate = is_soft.choose(-0.5 / sigma, 0)

    def goes_on(left: Expr) -> Expr:
        return moves.reduce(left, "ReduceMax", [0]) > least

    def step(_: Expr, left: Expr) -> tuple[Expr, list[Expr], list[Expr]]:
        best = left.apply("ArgMax", dtype=DType.int64, axis=0, keepdims=0).shaped(())
        shared = _area((high.at_most(moves.gather(high, best)) - low.at_least(moves.gather(low, best))).at_least(0))
        iou = (shared > 0).choose(shared / (areas + moves.gather(areas, best) - shared), 0)
        lowered = left * (rate * iou * iou).apply("Exp")
        is_out = moves.count_to(b, moves.dim(left, 0)).equals(best) | (~is_soft & (iou > overlap)) | ~(lowered > least)
        rest = is_out.choose(-math.inf, lowered)
        return goes_on(rest), [rest], [best, moves.gather(left, best)]

    scores = (scores > least).choose(scores, -math.inf)
    _, kept, kept_scores = b.loop(moves.index(count), goes_on(scores), [scores], step)
    return _padded(node, count, [kept, kept_scores])


def _area(sides: Expr) -> Expr:
    height, width = (moves.gather(sides, sides.builder.constant(axis), 1) for axis in range(2))
    return height * width


@translates("CombinedNonMaxSuppression")
def suppress_by_class(node: Node, b: Builder, boxes: Expr, scores: Expr, *settings: Expr) -> list[Expr]:
    per_class, in_all, overlap, least = settings
    boxes, scores = moves.ranked(boxes, 4), moves.swapped(moves.ranked(scores, 3))
    examples, classes, count = moves.dims(scores)
    boxes = moves.expand(moves.swapped(boxes, 1, 2), [examples, classes, count, 4])
    flat = moves.reshape(scores, [examples * classes, 1, count])
    kept = _suppressed(moves.merge_leading(boxes, 2), flat, per_class, overlap, least)
    places = moves.gather(kept, b.constant(0), 1) * count + moves.gather(kept, b.constant(2), 1)
    blank = moves.fill(b, [examples * classes * count], -math.inf, _F32)
    survivors = moves.scatter_rows(blank, places, moves.gather(moves.flatten(flat), places))
    size = moves.index(in_all)
    size = size.at_most(moves.index(per_class) * classes) if node.attrs["pad_per_class"] else size
    best, picks = top(
        moves.pad_axis(moves.reshape(survivors, [examples, classes * count]), 1, 0, size, -math.inf), size
    )
    is_real = best > -math.inf
    picks = is_real.choose(picks, 0)
    rows = picks + moves.unsqueeze(moves.count_to(b, examples), [1]) * (classes * count)
    found = moves.gather(moves.pad_axis(moves.merge_leading(boxes, 3), 0, 0, 1), rows)
    found = found.at_least(0).at_most(1) if node.attrs["clip_boxes"] else found
    labels = (picks / count.at_least(1)).to(_F32)
    return [
        moves.unsqueeze(is_real, [2]).choose(found, 0),
        is_real.choose(best, 0),
        labels,
        total(is_real.to(DType.int64), [1]),
    ]
