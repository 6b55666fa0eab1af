"""The parameters that estimators share, described once for all their docstrings."""

from __future__ import annotations

import re
from dataclasses import fields
from inspect import cleandoc
from typing import Any, TypeVar

_Kind = TypeVar("_Kind", bound=type[Any])

_SHARED = """
alphas
    How many alphas to try, or a list of them.
cv
    The number of random folds, or scikit-learn's list of (train, test) row numbers.
rule
    "min", or "1se" for the largest alpha within a standard error of the best.
random_state
    Seeds the folds.
features
    The columns to use, in order. By default, all that have no other role.
categorical
    Numeric columns to treat as categories.
reference
    `{column: level}` pins reference levels. "largest" takes each column's level of most weight.
degree
    Adds all products of the numeric features up to this degree.
formula
    In place of `features`, `degree` and `y`, such as "y ~ a * b + bs(age, df=5) + C(zip)".
absorb
    Columns whose every level has its own intercept, which is kept in `effects_`.
min_count
    Levels with fewer rows become the one level `(other)`.
fit_intercept
    Whether there is an intercept.
missing
    For a null or NaN: "error", "drop" to leave the row out, or "impute" to fill the gap.
unseen
    For a new level at prediction: "error", "nan", or "zero" for no effect.
bounds
    `{term: (low, high)}`, where either end may be None.
standardize
    Penalise each coefficient times its column's standard deviation.
penalty_weights
    `{term: factor}`, where 0 leaves a term unpenalised.
solver
    "auto", "normal", "newton" or "gradient".
tol
    The accuracy of the standardised coefficients, in a fit by steps.
max_iter
    The most steps. By default it depends on the solver.
warm_start
    Start from the previous fit's coefficients.
refine
    Whether least squares reads the rows again to remove rounding error: "auto", True or False.
cov_type
    The standard errors: "nonrobust", "HC0", "HC1", "HC2" or "HC3". `fit` takes `cluster`.
dispersion
    None for the family's usual one, "pearson" to estimate it, or a number.
weight_type
    "precision", or "frequency" where a row stands for that many.
half_life
    Such as `("date", "14d")`: a row's weight halves for each 14 days before the newest row.
persist
    Keep all the decoded rows between passes, whatever memory they take.
progress
    A bar on long work: "auto" for a terminal or notebook, True or False.
"""


def with_shared_parameters(kind: _Kind) -> _Kind:
    """List a dataclass's shared parameters in its docstring, before the examples."""
    names = {field.name for field in fields(kind)} - set(getattr(kind, "_unused", ()))
    entries = re.findall(r"^(\w+)\n(.*\n)", _SHARED, re.MULTILINE)
    listed = "".join(f"{name}\n{text}" for name, text in entries if name in names)
    section = f"Other Parameters\n----------------\n{listed}\nExamples\n"
    kind.__doc__ = cleandoc(kind.__doc__ or "").replace("Examples\n", section, 1)
    return kind
