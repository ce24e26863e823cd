"""Where TensorFlow's kernel for FusedPadConv2D and FusedResizeAndPadConv2D differs from the ops that it stands for."""

from collections.abc import Sequence

# It keeps the padded rows in a cache, and never marks them stale when it comes to the next image.
BATCH_FAULT = "on a batch, TensorFlow's fused kernel gives every image the result of the first"
STRIDE_FAULT = "at this stride and size, TensorFlow's fused kernel shifts its windows"
ROW_CACHE_BYTES = 8 << 20  # it fails unless this holds as many padded rows as the filter has


def shifts_windows(padded: Sequence[int], taps: Sequence[int], strides: Sequence[int], padding: str) -> bool:
    """Whether the kernel starts elsewhere than Conv2D, given the heights and widths of the padded image and so on.

    Where the last window ends short of the edge, Conv2D leaves the rest unread. The kernel centres its windows.
    With SAME padding, so do Conv3D and pooling in three dimensions, unless oneDNN runs them.
    """
    for size, count, stride in zip(padded, taps, strides, strict=True):
        unread = (size - count) % stride if padding == "VALID" else (size - 1) % stride + 1 - count
        if unread >= (3 if padding == "VALID" else 2):
            return True
    return False
