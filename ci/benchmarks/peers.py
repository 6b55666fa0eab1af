"""How other libraries do each job, at settings that reach glr_dask's accuracy.

Each library is imported on use, so that a process's peak memory is its contestant's own.
"""

from importlib import import_module

import numpy as np

BY_HAND = "Dask by hand"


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


def by_hand(x, y):
    """The normal equations on Dask arrays: unchecked, and inaccurate if a mean is large."""
    rows = len(y)
    xx, xy, x_sum, y_sum = import_module("dask").compute(x.T @ x, x.T @ y, x.sum(0), y.sum())
    slopes = np.linalg.solve(xx - np.outer(x_sum, x_sum / rows), xy - x_sum * (y_sum / rows))
    return np.r_[(y_sum - slopes @ x_sum) / rows, slopes]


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


def statsmodels_errors(x, y):
    model = import_module("statsmodels.api").OLS(y, np.c_[np.ones(len(y)), x], hasconst=True)
    return np.log(model.fit(cov_type="HC1").bse)


def group_by_group(frame, y):
    """Least squares on the numeric columns, for each value of the last column."""
    x = np.c_[np.ones(len(y)), frame.select_dtypes("number")]
    solutions = []
    for _, rows in sorted(frame.groupby(frame.columns[-1], observed=True).indices.items()):
        part = x[rows]
        solutions.append(np.linalg.solve(part.T @ part, part.T @ y[rows]))
    return np.ravel(solutions)


def metrics(model, x, y):
    measures = import_module("sklearn.metrics")
    if not hasattr(model, "classes_"):
        predicted = model.predict(x)
        chosen = measures.root_mean_squared_error, measures.mean_absolute_error, measures.r2_score
        return np.array([measure(y, predicted) for measure in chosen])
    chance = model.predict_proba(x)[:, 1]
    accuracy = measures.accuracy_score(y, chance > 0.5)
    return np.array([accuracy, measures.log_loss(y, chance), measures.roc_auc_score(y, chance)])
