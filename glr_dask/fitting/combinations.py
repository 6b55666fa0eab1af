"""Which features of a fit combine. Any other pair is refused before a row is read."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from itertools import combinations

from glr_dask.design.design import Design
from glr_dask.fitting.options import COV_TYPES, Options


class Feature(Enum):
    """Each as a message names it."""

    OTHER_LOSS = "a model other than least squares"
    STEPS = 'solver="newton"'
    GRADIENT = 'solver="gradient"'
    PENALTY = "a penalty"
    BOUNDS = "bounds"
    NORM_LIMITS = "max_l1 or max_l2_squared"
    FOLDS = "cross-validation"
    GROUPS = "PerGroup"
    TARGETS = "several targets"
    BALANCED = 'class_weight="balanced"'
    SANDWICH = "robust or clustered errors"
    REFINE = "refine=True"
    NO_ROWS = "statistics or partial_fit"
    CLUSTERS = "cluster"
    LEVERAGES = 'cov_type="HC2" or "HC3"'
    EFFECTS = "absorbed effects"
    INSTRUMENTS = "instruments"
    ROBUST_LOSS = "a quantile or Huber loss"
    QUANTILES = "a list of quantiles"
    THETA = "an estimated theta"


# Each feature, and those of the features above it with which it works.
_TABLE = """
OTHER_LOSS
STEPS        OTHER_LOSS
GRADIENT     OTHER_LOSS
PENALTY      OTHER_LOSS STEPS GRADIENT
BOUNDS       OTHER_LOSS STEPS GRADIENT PENALTY
NORM_LIMITS  BOUNDS
FOLDS        OTHER_LOSS STEPS GRADIENT PENALTY BOUNDS
GROUPS       OTHER_LOSS STEPS GRADIENT PENALTY BOUNDS
TARGETS      STEPS GRADIENT PENALTY BOUNDS
BALANCED     OTHER_LOSS STEPS GRADIENT PENALTY BOUNDS FOLDS
SANDWICH     OTHER_LOSS STEPS GROUPS TARGETS BALANCED
REFINE       OTHER_LOSS STEPS GRADIENT PENALTY BOUNDS NORM_LIMITS FOLDS GROUPS TARGETS \
             BALANCED SANDWICH
NO_ROWS      PENALTY BOUNDS NORM_LIMITS TARGETS
CLUSTERS     OTHER_LOSS STEPS GROUPS TARGETS BALANCED SANDWICH REFINE
LEVERAGES    OTHER_LOSS STEPS GROUPS TARGETS BALANCED SANDWICH REFINE
EFFECTS      OTHER_LOSS STEPS PENALTY BOUNDS TARGETS BALANCED SANDWICH REFINE CLUSTERS
INSTRUMENTS  TARGETS SANDWICH REFINE CLUSTERS EFFECTS
ROBUST_LOSS  OTHER_LOSS GROUPS SANDWICH REFINE CLUSTERS
QUANTILES    OTHER_LOSS SANDWICH REFINE CLUSTERS ROBUST_LOSS
THETA        OTHER_LOSS STEPS PENALTY BOUNDS SANDWICH REFINE CLUSTERS LEVERAGES
"""
_COMBINE = {
    frozenset({Feature[name], Feature[other]})
    for name, *others in map(str.split, _TABLE.strip().splitlines())
    for other in others
}

# What to do instead. The later feature of a refused pair speaks.
_ADVICE = {
    Feature.NORM_LIMITS: "ConstrainedRegression is solved on the statistics: leave the other out.",
    Feature.FOLDS: "Cross-validate an ElasticNetCV or a GLMCV instead.",
    Feature.GROUPS: "PerGroup needs a glr_dask estimator with a fixed penalty, or none.",
    Feature.TARGETS: "This model takes one target: fit a model for each.",
    Feature.BALANCED: "To balance the classes, give a factor for each label, or a weight column.",
    Feature.SANDWICH: (
        "Robust and clustered errors need a model with no penalty and no bounds, and a solver "
        'other than "gradient".'
    ),
    Feature.NO_ROWS: "That needs the rows again, which are not kept. Call fit on the data instead.",
    Feature.EFFECTS: "Make those columns categorical features, or leave the other out.",
    Feature.INSTRUMENTS: (
        "Two-stage least squares is for a LinearRegression with no penalty or bounds, fitted on "
        "all the rows: leave the other out."
    ),
    Feature.ROBUST_LOSS: (
        "QuantileRegression and HuberRegression have solvers of their own, for one target: leave "
        "the other out."
    ),
    Feature.THETA: "Give theta, such as the theta_ of a plain GLM of the same rows.",
}
_ADVICE[Feature.CLUSTERS] = _ADVICE[Feature.LEVERAGES] = _ADVICE[Feature.SANDWICH]
_ADVICE[Feature.QUANTILES] = _ADVICE[Feature.ROBUST_LOSS]
_PAIR_ADVICE = {
    (Feature.QUANTILES, Feature.GROUPS): "Fit a PerGroup for each quantile.",
    (Feature.LEVERAGES, Feature.CLUSTERS): "Clustered errors are robust too: leave cov_type out.",
    (Feature.EFFECTS, Feature.LEVERAGES): 'Use cov_type="HC1", or cluster.',
    (Feature.INSTRUMENTS, Feature.LEVERAGES): 'Use cov_type="HC1", or cluster.',
}


def features_of(design: Design, options: Options) -> set[Feature]:
    family, has_own_method = options.family, options.method is not None
    present = {
        Feature.OTHER_LOSS: not family.least_squares,
        Feature.STEPS: options.solver == "newton",
        Feature.GRADIENT: options.solver == "gradient",
        Feature.PENALTY: options.penalised,
        Feature.BOUNDS: bool(options.bounds),
        Feature.NORM_LIMITS: options.norm_limits is not None,
        Feature.FOLDS: options.search is not None,
        Feature.TARGETS: len(design.roles.targets) > 1,
        Feature.BALANCED: options.class_weight == "balanced",
        Feature.SANDWICH: options.covariance_estimator(design.roles).needs_rows,
        Feature.REFINE: options.refine is True,
        Feature.CLUSTERS: bool(design.roles.clusters),
        Feature.LEVERAGES: COV_TYPES[options.cov_type].needs_leverages,
        Feature.EFFECTS: bool(design.absorbed),
        Feature.INSTRUMENTS: bool(design.endogenous or design.instruments),
        Feature.ROBUST_LOSS: has_own_method and not family.has_likelihood,
        Feature.QUANTILES: isinstance(family.parameters.get("quantile"), tuple),
        Feature.THETA: has_own_method and family.has_likelihood,
    }
    return {feature for feature, is_present in present.items() if is_present}


def refusal(features: Iterable[Feature]) -> str | None:
    """Why some features cannot be used together, if they cannot."""
    present = set(features)
    for later, earlier in combinations([f for f in reversed(Feature) if f in present], 2):
        if frozenset({earlier, later}) not in _COMBINE:
            advice = _ADVICE.get(later, "Leave one of them out.")
            advice = _PAIR_ADVICE.get((later, earlier), advice)
            return f"A fit cannot combine {later.value} with {earlier.value}. {advice}"
    return None


def require_combination(features: Iterable[Feature]) -> None:
    if reason := refusal(features):
        raise ValueError(reason)
