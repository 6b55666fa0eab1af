"""Panels of workers and firms, and fits with a dummy column for each level to compare with."""

import numpy as np
import pandas as pd
import statsmodels.api as sm


def panel(n=500, workers=90, firms=20, seed=0):
    """Unbalanced, with singletons, and with features that go with the effects."""
    rng = np.random.default_rng(seed)
    worker = (workers * rng.random(n) ** 2).astype(int)
    firm = np.where(rng.random(n) < 0.3, rng.integers(firms, size=n), worker % firms)
    year = rng.integers(6, size=n)
    effect = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] / 2 + year / 5
    a, b = rng.normal(size=(2, n)) + effect / 2
    kind = rng.integers(3, size=n)
    eta = 0.5 * a - 0.3 * b + kind / 4 + effect / 2
    return pd.DataFrame(
        {
            "a": a,
            "b": b + 5,
            "kind": np.array(["p", "q", "r"])[kind],
            "worker": worker * 1_000_003,
            "firm": [f"firm {i}" for i in firm],
            "year": 2000 + year,
            "state": worker % 12,
            "w": rng.uniform(0.5, 2, n),
            "shift": rng.uniform(0, 0.3, n),
            "y": eta + rng.normal(size=n) * (1 + year / 5),
            "size": rng.gamma(5, np.exp(eta / 2) / 5),
            "count": rng.poisson(np.exp(eta - 0.7)),
            "label": (rng.random(n) < 1 / (1 + np.exp(0.7 - eta))).astype(int),
        }
    )


def codes(frame, effect):
    return frame.groupby(effect.split(":")).ngroup()


def informative(frame, effects, target=None, bounds=()):
    """The rows that are left without singletons, or levels whose target is all at one bound."""
    while True:
        kept = np.ones(len(frame), bool)
        for level in (codes(frame, effect) for effect in effects):
            kept &= level.duplicated(keep=False).to_numpy()
            for bound in bounds:
                kept &= (frame[target] != bound).groupby(level).transform("any").to_numpy()
        if kept.all():
            return frame
        frame = frame[kept]


def dummies(frame, effects):
    """An orthonormal basis of the levels' indicators."""
    columns = np.hstack([pd.get_dummies(codes(frame, e), dtype=float) for e in effects])
    squares, turn = np.linalg.eigh(columns.T @ columns)
    return columns @ (turn[:, squares > 1e-9] / np.sqrt(squares[squares > 1e-9]))


def terms(frame):
    """The columns of the features a, b and kind."""
    return np.c_[frame[["a", "b"]], frame["kind"] == "q", frame["kind"] == "r"].astype(float)


def with_dummies(frame, effects, target="y", family=None, weight=None, offset=None, X=None):
    X = terms(frame) if X is None else X
    return sm.GLM(
        frame[target].to_numpy(),
        np.c_[X, dummies(frame, effects)],
        family,
        var_weights=weight and frame[weight].to_numpy(),
        offset=offset and frame[offset].to_numpy(),
    ).fit(tol=1e-10, tol_criterion="params")


def fixest_errors(fit, frame, effects, errors, p=4):
    """The errors of the first `p` coefficients of a fit with dummies, under fixest's rules."""
    n, bread = len(frame), fit.normalized_cov_params[:p]
    levels = [codes(frame, effect) for effect in effects]
    k = p + 1 + sum(level.nunique() - 1 for level in levels)
    if errors == "nonrobust":
        return np.sqrt(
            np.diagonal(bread) * (n - 1 if fit.scale == 1 else fit.pearson_chi2) / (n - k)
        )
    influence = fit.model.score_obs(fit.params, scale=1) @ bread.T
    if errors == "HC1":
        return np.sqrt((influence**2).sum(axis=0) * n / (n - k))
    for level in levels:
        if any(frame[column].groupby(level).nunique().max() == 1 for column in errors):
            k -= level.nunique() - 1
    shared = np.any([np.equal.outer(*[codes(frame, c).to_numpy()] * 2) for c in errors], axis=0)
    fewest = frame[errors].nunique().min()
    factor = fewest / (fewest - 1) * (n - 1) / (n - k)
    return np.sqrt(factor * np.diagonal(influence.T @ shared @ influence))


def fit_with(errors, estimator, *arguments, **roles):
    """`errors` is a `cov_type`, or a list of columns to cluster by."""
    if isinstance(errors, str):
        return estimator.set_params(cov_type=errors).fit(*arguments, **roles)
    return estimator.fit(*arguments, cluster=errors, **roles)
