"""How other libraries do each job, at settings that reach glr_dask's accuracy.

Each library is imported on use, so that a process's peak memory is its contestant's own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np


@dataclass(frozen=True)
class FromFiles:
    """A peer with a Parquet reader of its own: `fit(folder, data, target)`."""

    fit: Callable


def coefficients(model):
    return np.r_[np.ravel(model.intercept_), np.ravel(model.coef_)]


def linear_model():
    return import_module("sklearn.linear_model")


def sklearn(name, **parameters):
    def fit(x, y, weights=None):
        return coefficients(getattr(linear_model(), name)(**parameters).fit(x, y, weights))

    return fit


def _glum(**parameters):
    return import_module("glum").GeneralizedLinearRegressor(gradient_tol=1e-7, **parameters)


def glum(**parameters):
    return lambda x, y: coefficients(_glum(**{"alpha": 0} | parameters).fit(x, y))


def cholesky(x, y, weights=None, alpha=1e-12):
    """scikit-learn's fastest least squares. Only a matrix loaded for it may be overwritten."""
    private = isinstance(x, np.ndarray) and not x.flags.c_contiguous
    return sklearn("Ridge", alpha=alpha, solver="cholesky", copy_X=not private)(x, y, weights)


@FromFiles
def polars_ds(folder, data, target):
    options = {"target": target, "add_bias": True, "solver": "cholesky"}
    query = import_module("polars_ds").lin_reg(*data.features, **options)
    *slopes, intercept = import_module("polars").scan_parquet(folder).select(query).collect().item()
    return np.r_[intercept, slopes]


def quadratic(x, y):
    expand = import_module("sklearn.preprocessing").PolynomialFeatures(include_bias=False)
    return cholesky(expand.set_params(order="F").fit_transform(x), y)


def formula(x, y):
    return cholesky(np.stack([*x.T[:3], x[:, 3] ** 2, x[:, 0] * x[:, 1]]).T, y)


def within_unit_l1_norm(x, y):
    """The lasso path is linear between its knots, so interpolation is exact."""
    centre = x.mean(axis=0)
    path = linear_model().lars_path(x - centre, y - y.mean(), Gram="auto", method="lasso")[2]
    slopes = np.array([np.interp(1, np.abs(path).sum(axis=0), knots) for knots in path])
    return np.r_[y.mean() - slopes @ centre, slopes]


def _split(folds):
    return import_module("sklearn.model_selection").PredefinedSplit(folds)


def sklearn_cv(name):
    return lambda x, y, folds: sklearn(name, cv=_split(folds), precompute=True, copy_X=False)(x, y)


def glum_cv(**parameters):
    def fit(x, y, folds):
        search = import_module("glum").GeneralizedLinearRegressorCV
        return coefficients(search(cv=_split(folds), gradient_tol=1e-6, **parameters).fit(x, y))

    return fit


def glum_errors(**parameters):
    def fit(x, y, clusters=None):
        model = _glum(alpha=0, **parameters).fit(x, y)
        return np.log(model.std_errors(x, y, robust=True, clusters=clusters))

    return fit


def group_by_group(fit):
    """`fit` on the numeric columns, for each value of the last column."""

    def fit_each(frame, y):
        x = np.ascontiguousarray(frame.select_dtypes("number"))
        groups = frame.groupby(frame.columns[-1], observed=True).indices
        return np.ravel([fit(x[rows], y[rows]) for _, rows in sorted(groups.items())])

    return fit_each


def normal_equations(x, y):
    x = np.c_[np.ones(len(y)), x]
    return np.linalg.solve(x.T @ x, x.T @ y)


def stacked_groups(frame, y):
    """Every group's normal equations at once, which suits many small groups."""
    codes = frame.iloc[:, -1].cat.codes.to_numpy("intp")
    columns = [np.ones(len(y)), *frame.select_dtypes("number").to_numpy().T, y]
    sums = np.array([[np.bincount(codes, a * b) for a in columns[:-1]] for b in columns]).T
    return np.linalg.solve(sums[..., :-1], sums[..., -1:]).ravel()


def slopes_by_level(frame, y):
    """A slope for each level is a regression for each level. The answer is the squared error."""
    lines = stacked_groups(frame, y).reshape(-1, frame.shape[1])[frame.iloc[:, -1].cat.codes]
    residuals = y - lines[:, 0] - np.einsum("ij,ij->i", lines[:, 1:], frame.iloc[:, :-1])
    return np.array([residuals @ residuals])


def one_hot(fit):
    """`fit` on a sparse matrix of the numbers and of every level."""

    def encode_and_fit(frame, y):
        sparse, rows = import_module("scipy.sparse"), len(y)
        blocks = [sparse.csr_matrix(frame.select_dtypes("number").to_numpy(float))]
        for _, column in frame.select_dtypes("category").items():
            blocks.append(sparse.csr_matrix((np.ones(rows), column.cat.codes, np.arange(rows + 1))))
        return fit(sparse.hstack(blocks, "csr"), y)

    return encode_and_fit


@FromFiles
def tallied_logistic(folder, data, target):
    """Add up the rows that repeat, and fit their shares."""
    pl = import_module("polars")
    groups = pl.scan_parquet(folder).group_by(data.features)
    tally = groups.agg(pl.col(target).mean(), pl.len()).collect().to_pandas()
    model = _glum(family="binomial", alpha=0, drop_first=True)
    x = tally[data.features].astype("category")
    return coefficients(model.fit(x, tally[target], tally["len"].astype(float)))


def fixest(function, formula, **options):
    """pyfixest's estimates and standard errors, in the order of the terms' names."""

    def fit(x, y):
        if isinstance(x, np.ndarray):
            x = import_module("pandas").DataFrame(x, copy=False).add_prefix("x")
        frame = x.assign(**{formula.split()[0]: y})
        model = getattr(import_module("pyfixest"), function)(
            formula, frame, copy_data=False, store_data=False, lean=True, **options
        )
        return model.tidy().sort_index()[["Estimate", "Std. Error"]].to_numpy()

    return fit


def fixest_quantile(formula, quantile):
    fit = fixest("quantreg", formula, quantile=quantile, method="pfn", vcov="iid", seed=0)
    return lambda x, y: fit(x, y)[:, 0]


def huber(x, y):
    model = linear_model().HuberRegressor(alpha=0, tol=1e-7, max_iter=1_000)
    return coefficients(model.fit(x, y))


def negative_binomial(x, y):
    """glum takes theta as given, so it alternates with a search for theta, as MASS does."""
    digamma, tally = import_module("scipy.special").digamma, np.bincount(y)

    def score(theta, mean):
        by_count = tally @ (digamma(np.arange(len(tally)) + theta) - digamma(theta))
        return by_count + np.sum((mean - y) / (theta + mean) - np.log1p(mean / theta))

    model, theta = _glum(alpha=0, warm_start=True), 1.0
    for _ in range(2):
        model.set_params(family=f"negative.binomial({1 / theta})").fit(x, y)
        arguments = {"args": (model.predict(x),), "xtol": 1e-6}
        theta = import_module("scipy.optimize").brentq(score, theta / 4, theta * 4, **arguments)
    return np.r_[coefficients(model), theta]


def splines(knots, points):
    """Predictions at the points, since libraries choose different bases of one spline space."""

    def fit(x, y):
        inner = np.repeat(np.c_[knots], x.shape[1], axis=1)
        basis = import_module("sklearn.preprocessing").SplineTransformer(
            knots=np.vstack([x.min(axis=0), inner, x.max(axis=0)]), include_bias=False, order="F"
        )
        found = cholesky(basis.fit_transform(x), y)
        return found[0] + basis.transform(points) @ found[1:]

    return fit


def imputed(x, y):
    """What SimpleImputer(add_indicator=True) does, without its checks and copies."""
    gaps = np.isnan(x)
    np.copyto(x, np.nanmean(x, axis=0), where=gaps)
    return cholesky(np.vstack([x.T, gaps.T]).T, y)


def metrics(model, x, y):
    measures = import_module("sklearn.metrics")
    if not hasattr(model, "classes_"):
        predicted = model.predict(x)
        chosen = measures.root_mean_squared_error, measures.mean_absolute_error, measures.r2_score
        return np.array([measure(y, predicted) for measure in chosen])
    chance = model.predict_proba(x)[:, 1]
    accuracy = measures.accuracy_score(y, chance > 0.5)
    return np.array([accuracy, measures.log_loss(y, chance), measures.roc_auc_score(y, chance)])
