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

    It removes `x * 1`, `x + 0` and their kin, a Select whose condition is the same everywhere, dropout that keeps
    everything, and ops such as Reshape, Slice, Pad, Cast or Sum where they provably return their input. It joins
    chains of Transposes, reshapes and lossless Casts, and moves a Pad of zeros into a convolution if SAME pads alike.

    Operands must be constants, so run `fold-constants` first, and `pin-input` for a dropout's rate. The sign of a
    zero may change, subnormal numbers are no longer flushed, and a graph that failed on a wrong shape may now run.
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
