"""Images and sound: resizing, cropping, colours, boxes and codecs."""

from graphxform.dialect.dims import same, same_dim
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import by_formula, declare

declare(
    {
        "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor": "b??c, =hw -> bhwc",
        "ResizeNearestNeighborGrad ScaleAndTranslate": "b??c, =hw -> bhwc",
        "ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslateGrad": "_, bhwc -> bhwc",
        "ImageProjectiveTransformV2 ImageProjectiveTransformV3": "b??c, _, =hw -> bhwc",
        "CropAndResize": "???c, n4, n, =hw -> nhwc",
        "CropAndResizeGradBoxes": "_, _, n? -> n4",
        "CropAndResizeGradImage": "_, _, _, =bhwc -> bhwc",
        "ExtractGlimpse ExtractGlimpseV2": "b??c, =hw, b2 -> bhwc",
        "RandomCrop": "??c, =hw -> hwc",
        "AdjustContrast AdjustContrastv2 AdjustHue AdjustSaturation": "*hwc -> *hwc",
        "HSVToRGB RGBToHSV": "*3 -> *3",
        "DrawBoundingBoxes DrawBoundingBoxesV2": "bhwc -> bhwc",
        "SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 StatelessSampleDistortedBoundingBox": "-> 3, 3, 114",
        "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3": "n4, n -> ?",
        "NonMaxSuppressionWithOverlaps": "nn, n -> ?",
        "DecodeGif": "-> ???3",
        "EncodeJpeg EncodeJpegVariableQuality EncodeWav": "-> .",
        "EncodePng": "*??? -> *",
        "ExtractJpegShape": "-> 3",
    }
)


@rule("NonMaxSuppressionV4 NonMaxSuppressionV5")
def _padded_suppression(op: Operation) -> RuleResult:
    selected = "k" if op.attr("pad_to_max_output_size") else "?"
    return by_formula(op, f"n4, n, =k -> {f'{selected}, ' * (len(op.output_dtypes) - 1)}.")


@rule("CombinedNonMaxSuppression")
def _combined_suppression(op: Operation) -> RuleResult:
    scores = op.ranked(1, 3)
    same(op.shape(0), (*scores[:2], None, 4))
    batch, count = same_dim(op.ranked(0, 4), 0, scores, 0), op.integer(3)
    if op.attr("pad_per_class"):
        each, classes = op.integer(2), scores[2]
        if isinstance(count, int) and isinstance(each, int) and isinstance(classes, int):
            count = min(count, each * classes)
        else:
            count = None
    return [(batch, count, 4), (batch, count), (batch, count), (batch,)]


@rule("GenerateBoundingBoxProposals")
def _proposals(op: Operation) -> RuleResult:
    kept = op.ranked(0, 4)[0], op.attr("post_nms_topn")
    return [(*kept, 4), kept]


@rule("DecodeBmp DecodeJpeg DecodePng")
def _decoded(op: Operation) -> RuleResult:
    op.ranked(0, 0)
    return (None, None, op.attr("channels") or None)


@rule("DecodeAndCropJpeg")
def _decoded_window(op: Operation) -> RuleResult:
    _, _, height, width = op.as_shape(1) or [None] * 4
    # A window of zeros stands for the whole picture, which a symbolic size may turn out to ask for.
    return (*(dim if isinstance(dim, int) and dim else None for dim in (height, width)), op.attr("channels") or None)


@rule("DecodeImage")
def _decoded_any(op: Operation) -> RuleResult:
    return None if op.attr("expand_animations") else _decoded(op)


@rule("DecodeWav")
def _decoded_sound(op: Operation) -> RuleResult:
    return [(op.attr("desired_samples"), op.attr("desired_channels")), ()]


@rule("AudioSpectrogram")
def _spectrogram(op: Operation) -> RuleResult:
    (samples, channels), window = op.ranked(0, 2), op.attr("window_size")
    frames = max(0, (samples - window) // op.attr("stride") + 1) if isinstance(samples, int) else None
    return (channels, frames, (1 << (window - 1).bit_length()) // 2 + 1)


@rule("Mfcc")
def _cepstrum(op: Operation) -> RuleResult:
    return (*op.ranked(0, 3)[:2], op.attr("dct_coefficient_count"))
