"""Ops that draw random numbers."""

from graphxform.dialect.dims import broadcast
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import declare, joined

declare(
    {
        """RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal ParameterizedTruncatedNormal
        NonDeterministicInts StatelessParameterizedTruncatedNormal StatelessRandomBinomial StatelessRandomGammaV2
        StatelessRandomGammaV3 StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomPoisson
        StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2
        StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessTruncatedNormal StatelessTruncatedNormalV2
        """: "=* -> *",
        "StatefulStandardNormal": "_, =* -> *",
        """StatefulRandomBinomial StatefulStandardNormalV2 StatefulTruncatedNormal StatefulUniform
        StatefulUniformFullInt StatefulUniformInt""": "_, _, =* -> *",
        "RandomShuffle StatelessShuffle StochasticCastToInt": "* -> *",
        "Multinomial StatelessMultinomial": "b?, =n -> bn",
        "SobolSample": "=d, =n -> nd",
        "StatelessRandomGetAlg": "-> .",
        "StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg": "-> 1, 2, .",
        "RngReadAndSkip": "-> 3",
        "ComputeAccidentalHits": "-> ?",
    }
)


@rule("RandomGamma RandomPoisson RandomPoissonV2")
def _samples_for_each_parameter(op: Operation) -> RuleResult:
    return joined(op.as_shape(0), op.shape(1))


@rule("RandomGammaGrad")
def _gamma_gradient(op: Operation) -> RuleResult:
    return broadcast(op.shape(0), op.shape(1))


@rule(
    """AllCandidateSampler FixedUnigramCandidateSampler LearnedUnigramCandidateSampler LogUniformCandidateSampler
    ThreadUnsafeUnigramCandidateSampler UniformCandidateSampler"""
)
def _candidates(op: Operation) -> RuleResult:
    sampled = (op.attr("num_sampled"),)
    return [sampled, (op.ranked(0, 2)[0], op.attr("num_true")), sampled]
