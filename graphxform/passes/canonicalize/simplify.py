"""simplify: remove the ops that change nothing, and join those that one op can do."""

from graphxform import RulePass, register_pass
from graphxform.passes.canonicalize import algebraic_identities, casts, fuse_pad, masks, no_ops, reshapes, transposes


@register_pass
class Simplify(RulePass):
    """Remove the ops that change nothing, and join those that one op can do.

        before   u = RandomUniform(Shape(x))        after   y = Relu(x)
                 m = Floor(AddV2(1, u))
                 d = Mul(RealDiv(x, 1), m)
                 y = Relu(d)

    It removes a multiplication or division by one and an addition or subtraction of zero, where no broadcast can
    change the shape, and a Select whose condition is the same everywhere. The sign of a zero may change: `-0.0 + 0`
    is `0.0`, and is now `-0.0`. Nor does the removed op flush subnormal numbers to zero.

    It removes dropout that keeps everything, once its rate is a constant, which `pin-input` makes it. A uniform sample
    of TensorFlow's lies from 0 to `1 - epsilon` in every float type, so `u >= 0` holds and `1 + u` never rounds to 2.
    A stateful random op stays if anything else reads it, since that would then get other numbers.

    It joins chains of Transpose, of Reshape, Squeeze and ExpandDims, and of Cast through a type that loses nothing.
    It removes a Reshape, Squeeze, BroadcastTo, Tile, Slice, StridedSlice, Pad, Transpose, Cast, Concat, Split, AddN,
    ReverseV2 or reduction that is proved to return its input. Shape hints prove nothing.

    A Pad of zeros goes into a VALID Conv2D, DepthwiseConv2dNative or Conv3D if SAME pads alike, which with strides
    depends on the size of the input. It never makes the padding EXPLICIT, which several runtimes lack.

    Run `fold-constants` first: operands must be constants. A copy of a ref variable, such as `v + 0`, stays. A graph
    that failed on a wrong shape may no longer fail.
    """

    rules = (
        masks.settle_mask,
        algebraic_identities.drop_right_operand,
        algebraic_identities.drop_left_operand,
        algebraic_identities.drop_bias,
        algebraic_identities.choose,
        no_ops.drop_own_shape,
        no_ops.drop_cut,
        no_ops.drop_strided_slice,
        no_ops.drop_tile,
        no_ops.drop_pad,
        no_ops.drop_along_no_axis,
        no_ops.drop_single_part,
        no_ops.drop_concat,
        transposes.drop_transpose,
        transposes.join_transposes,
        reshapes.cancel_reshapes,
        reshapes.join_reshapes,
        casts.drop_cast,
        casts.join_casts,
        fuse_pad.fuse_pad,
    )
