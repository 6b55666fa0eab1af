"""Wald tests, from a model's coefficients and their covariance. No row is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from glr_dask.errors import listing
from glr_dask.inference.hypotheses import Hypothesis, parse_hypothesis
from glr_dask.models.model import Covariance, Model
from glr_dask.models.naming import TermIndex, output_names

_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Significance:
    """The result of a test.

    Attributes
    ----------
    statistic
        χ². Divide it by `df` for F.
    df
        The number of independent restrictions.
    p_value
        From F where the coefficients' own tests use t, and otherwise from χ².
    """

    statistic: float
    df: int
    p_value: float


def require_covariance(model: Model, subject: str) -> Covariance:
    if model.covariance is None:
        raise ValueError(
            f"{subject} need standard errors, and so one model for all rows, with no penalty or "
            'bounds, and a solver other than "gradient".'
        )
    return model.covariance


def wald_test(model: Model, text: str | Sequence[str], output: object = None) -> Significance:
    covariance, index = require_covariance(model, "Tests"), TermIndex(model)
    texts = [text] if isinstance(text, str) else text
    if not (isinstance(texts, Sequence) and texts and all(isinstance(t, str) for t in texts)):
        raise ValueError(f"hypothesis must be text such as 'a = b', not {text!r}.")
    names = index.by_feature | index.by_term
    hypothesis = Hypothesis.joint([parse_hypothesis(t, names, len(model.terms)) for t in texts])
    aliased = hypothesis.matrix[:, ~covariance.kept].any(axis=1)
    if aliased.all() or (aliased & ~hypothesis.implied).any():
        used = hypothesis.matrix.any(axis=0) & ~covariance.kept
        raise ValueError(
            f"The hypothesis uses {listing(np.array(model.terms)[used].tolist())}: aliased or "
            "absorbed, so with no standard error."
            if used.any()
            else "The hypothesis names no coefficient."
        )
    return _test(model, hypothesis, _outputs(model, output))


def anova(model: Model) -> pd.DataFrame:
    """Several targets each have their own rows. A multinomial's classes are tested together."""
    require_covariance(model, "Tests")
    groups, outputs = TermIndex(model).groups, output_names(model)

    def table(output: object) -> pd.DataFrame:
        hypotheses = (Hypothesis.all_zero(group.positions, len(model.terms)) for group in groups)
        tests = [vars(_test(model, each, _outputs(model, output))) for each in hypotheses]
        index = pd.Index([group.title for group in groups], name="term")
        return pd.DataFrame(tests, index, ["df", "statistic", "p_value"])

    if outputs is None or model.family.couples_outputs:
        return table(None)
    return pd.concat({name: table(name) for name in outputs[1]}, names=[outputs[0]])


def _outputs(model: Model, chosen: Any) -> list[int]:
    """The rows of the coefficients to test. A multinomial's first is 0 by definition."""
    kind, names = output_names(model) or ("target", [None])
    candidates = list(range(int(model.family.couples_outputs), len(names)))
    if chosen is None and (model.family.couples_outputs or len(names) == 1):
        return candidates
    found = [row for row in candidates if chosen in (names[row], str(names[row]))]
    if not found:
        choices = listing(names[row] for row in candidates)
        raise ValueError(
            f"output must name the {kind} to test: one of {choices}."
            if len(names) > 1
            else "output is for a model of several targets or classes. Leave it out."
        )
    return found


def _test(model: Model, hypothesis: Hypothesis, outputs: Sequence[int]) -> Significance:
    covariance = require_covariance(model, "Tests")
    matrix, values = _independent(hypothesis, covariance.kept)
    if not len(matrix):
        return Significance(np.nan, 0, np.nan)
    gaps = model.coefficients[outputs][:, covariance.kept] @ matrix.T - values
    if len(outputs) == 1:
        joint = covariance.of_output(outputs[0])
    else:
        size = matrix.shape[1]
        joint = covariance.matrices[0, size:, size:]
    if not np.isfinite(joint).all():
        return Significance(np.nan, gaps.size, np.nan)

    # Powers of a column with a large mean are nearly collinear, so make the rows orthogonal first.
    deviations = np.sqrt(np.diagonal(joint).clip(0))
    deviations = np.where(deviations > 0, deviations, 1.0)
    rows = np.kron(np.eye(len(outputs)), matrix @ covariance.basis.to_raw) * deviations
    directions, triangle = np.linalg.qr(rows.T)
    distances = linalg.solve_triangular(triangle, gaps.ravel(), trans="T")
    correlation = joint / deviations / deviations[:, None]
    variances, axes = np.linalg.eigh(directions.T @ correlation @ directions)

    known = variances > _RANK_TOLERANCE * variances.max()  # Few clusters leave some unknown.
    statistic, df = float(((distances @ axes[:, known]) ** 2 / variances[known]).sum()), known.sum()
    if np.isinf(covariance.df) or not df:
        return Significance(
            statistic, int(df), float(special.chdtrc(df, statistic)) if df else np.nan
        )
    return Significance(statistic, int(df), float(special.fdtrc(df, covariance.df, statistic / df)))


def _independent(hypothesis: Hypothesis, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The equations, on the coefficients that are not aliased, without any that others imply."""
    sizes = np.abs(hypothesis.matrix[:, kept]).max(axis=1, initial=0)
    matrix = hypothesis.matrix[sizes > 0][:, kept] / sizes[sizes > 0, None]
    values = hypothesis.values[sizes > 0] / sizes[sizes > 0]
    if (np.count_nonzero(matrix, axis=0) <= 1).all():
        return matrix, values
    triangle, order = linalg.qr(matrix.T, mode="r", pivoting=True)
    chosen = order[: np.count_nonzero(np.abs(np.diagonal(triangle)) > _RANK_TOLERANCE)]
    if not np.allclose(matrix @ np.linalg.lstsq(matrix[chosen], values[chosen])[0], values):
        raise ValueError("The hypothesis contradicts itself: no coefficients meet all of it.")
    return matrix[chosen], values[chosen]
