"""Cropping and recolouring images, and suppressing overlapping boxes."""

import math
from collections.abc import Sequence

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.reducing import position, reduce, top, total
from graphxform.export.registry import translates
from graphxform.ir.node import Node

_F32 = DType.float32


@translates("CropAndResize")
def crop_and_resize(node: Node, b: Builder, images: Expr, boxes: Expr, owners: Expr, size: Expr) -> Expr:
    images, boxes = moves.ranked(images, 4), moves.ranked(boxes, 2)
    sizes, places, inside = moves.dims(images), [], []
    for axis in range(2):
        low, high = (moves.gather(boxes, b.constant([column]), 1) for column in (axis, axis + 2))
        count, last = moves.item(size.as_index(), axis), (sizes[1 + axis] - 1).to(_F32)
        step = (high - low) * last / (count - 1).at_least(1).to(_F32)
        place = (count > 1).choose(low * last + moves.count_to(b, count).to(_F32) * step, (low + high) * 0.5 * last)
        place = moves.unsqueeze(place, [2 - axis])
        inside.append((place >= 0) & (place <= last))
        places.append(inside[-1].choose(place, 0))
    pixels = moves.merge_leading(images, 3)
    first_rows = moves.unsqueeze(moves.ranked(owners, 1).as_index(), [1, 2]) * sizes[1]

    def at(y: Expr, x: Expr) -> Expr:
        return moves.gather(pixels, (first_rows + y.to(b.index)) * sizes[2] + x.to(b.index)).to(_F32)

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


def _suppressed(boxes: Expr, scores: Expr, count: Expr, overlap: Expr, least: Expr) -> Expr:
    """The places, among all scores, of the boxes that are kept. There is a row of boxes for each row of scores."""
    thresholds = (moves.scalar(each).to(_F32) for each in (overlap, least))
    return boxes.builder.calculations.suppress(boxes, scores, moves.index(count), *thresholds).shaped([None])


@translates("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4")
def suppress(node: Node, b: Builder, boxes: Expr, scores: Expr, count: Expr, *thresholds: Expr) -> list[Expr]:
    overlap = thresholds[0] if thresholds else b.constant(node.attrs["iou_threshold"], _F32)
    least = thresholds[1] if thresholds[1:] else b.constant(np.finfo("f").min, _F32)
    boxes, scores = moves.unsqueeze(moves.ranked(boxes, 2), [0]), moves.unsqueeze(moves.ranked(scores, 1), [0])
    return _padded(node, count, [_suppressed(boxes, scores, count, overlap, least)])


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
        return reduce(left, "Max", [0]) > least

    def step(_: Expr, left: Expr) -> tuple[Expr, list[Expr], list[Expr]]:
        best = position(left, 0)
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
    height, width = (moves.item(sides, axis, 1) for axis in range(2))
    return height * width


@translates("CombinedNonMaxSuppression")
def suppress_by_class(node: Node, b: Builder, boxes: Expr, scores: Expr, *settings: Expr) -> list[Expr]:
    per_class, in_all, overlap, least = settings
    boxes, scores = moves.ranked(boxes, 4), moves.swapped(moves.ranked(scores, 3))
    examples, classes, count = moves.dims(scores)
    boxes = moves.expand(moves.swapped(boxes, 1, 2), [examples, classes, count, 4])
    flat = moves.reshape(scores, [examples * classes, count])
    places = _suppressed(moves.merge_leading(boxes, 2), flat, per_class, overlap, least)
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
        total(is_real.as_index(), [1]),
    ]
