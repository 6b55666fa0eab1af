"""What is computed, by glr_dask and by each peer, whatever the data and however it is held."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import peers
from peers import cholesky, glum, sklearn
from scipy.special import logit

import glr_dask as glr


@dataclass(frozen=True)
class Fit:
    """The first peer's answer is the reference. `roles` maps arguments of `fit` to columns."""

    estimator: str
    target: str
    peers: dict
    parameters: dict = field(default_factory=dict)
    roles: dict = field(default_factory=dict)
    tolerance: float = 1e-5

    @property
    def columns(self):
        return [self.target, *self.roles.values()]

    def model(self, features=None):
        return getattr(glr, self.estimator)(**{"features": features} | self.parameters)

    def answer(self, model):
        return peers.coefficients(model)

    def ours(self, data, features):
        """Do any untimed set-up, and return the function to time."""

        def fit(X, y, *others):
            y = None if "formula" in self.parameters else y
            roles = dict(zip(self.roles, others, strict=True))
            return self.answer(self.model(features).fit(X, y, **roles))

        return fit

    def theirs(self, data, name):
        return self.peers[name]

    def but(self, **changes):
        return replace(self, **changes)


class Errors(Fit):
    def answer(self, model):
        return np.log(np.diag(model.covariance_)) / 2


class Groups(Fit):
    def ours(self, data, features):
        def fit(X, y):
            model = glr.PerGroup(self.model(data.numeric), data.categorical[-1]).fit(X, y)
            return model.coefficients_.to_numpy().ravel()

        return fit


class Predict(Fit):
    """Both models are fitted beforehand, on the same sample. `peers` holds their parameters."""

    @property
    def columns(self):
        return []

    def sample(self, data):
        return replace(data, rows=5_000).arrays([self.target])

    def ours(self, data, features):
        x, y = self.sample(data)
        if features:
            x = data.table(5_000).select(features)
        return partial(self.use_ours, self.model().fit(x, y))

    def theirs(self, data, name):
        model = getattr(peers.linear_model(), self.estimator)(**self.peers[name])
        return partial(self.use_theirs, model.fit(*self.sample(data)))

    def use_ours(self, model, X):
        predicted = model.predict(X)
        return np.ravel(predicted.compute() if hasattr(predicted, "compute") else predicted)

    def use_theirs(self, model, x):
        return model.predict(x)


class Evaluate(Predict):
    columns = Fit.columns

    def use_ours(self, model, X, y):
        found = model.evaluate(X, y)
        names = ("accuracy", "log_loss", "auc") if "auc" in found else ("rmse", "mae", "r2")
        return np.array([found[name] for name in names])

    def use_theirs(self, model, x, y):
        return peers.metrics(model, x, y)


def glm(target, sklearn_peer=None, **parameters):
    """The parameters mean the same to glum."""
    theirs = dict(parameters)
    if "power" in theirs:
        theirs["family"] = f"tweedie({theirs.pop('power')})"
    others = {"glum": glum(**theirs)}
    if sklearn_peer:
        others[SK] = sklearn(sklearn_peer, alpha=0, tol=1e-7, solver="newton-cholesky")
    return Fit("GLM", target, others, parameters)


def penalised(name, **parameters):
    peer = sklearn(name, precompute=True, tol=1e-8, **parameters)
    return Fit(name, "y", {SK: peer}, parameters)


def cross_validated(name):
    return Fit(name, "y", {SK: peers.sklearn_cv(name)}, roles=FOLDS, tolerance=2e-3)


def logistic_cv(count):
    path = {"family": "binomial", "l1_ratio": 1.0, "alphas": np.geomspace(1e-1, 1e-4, count)}
    return Fit("GLMCV", "label", {"glum": peers.glum_cv(**path)}, path, FOLDS, tolerance=5e-3)


SK, FOLDS = "scikit-learn", {"folds": "fold"}
_UNPENALISED = {"C": np.inf, "tol": 1e-7, "max_iter": 1_000}
_NEWTON = _UNPENALISED | {"solver": "newton-cholesky"}
_LBFGS = sklearn("LogisticRegression", **_UNPENALISED)

OLS = Fit("LinearRegression", "y", {SK: cholesky}, tolerance=1e-8)
OLS_DEFAULT_PEER = OLS.but(peers={SK: sklearn("LinearRegression")})
OLS_LEVELS = OLS.but(peers={"glum": glum(drop_first=True)})
WEIGHTED = OLS.but(roles={"sample_weight": "weight"})
QUADRATIC = OLS.but(peers={SK: peers.quadratic}, parameters={"degree": 2})
FORMULA = OLS.but(
    peers={SK: peers.formula},
    parameters={"features": None, "formula": "y ~ x0 + x1 + x2 + I(x3**2) + x0:x1"},
)
RIDGE = Fit("Ridge", "y", {SK: partial(cholesky, alpha=100.0)}, {"alpha": 100.0}, tolerance=1e-8)
LASSO, ELASTIC_NET = penalised("Lasso", alpha=0.01), penalised("ElasticNet", alpha=0.01)
CONSTRAINED = Fit("ConstrainedRegression", "y", {SK: peers.within_unit_l1_norm}, {"max_l1": 1.0})
LOGIT_LINEAR = Fit("LogitLinearRegression", "share", {SK: lambda x, y: cholesky(x, logit(y))})
PER_GROUP = Groups("LinearRegression", "y", {"pandas": peers.group_by_group}, tolerance=1e-8)

LOGISTIC = Fit(
    "LogisticRegression",
    "label",
    {"scikit-learn (Newton)": sklearn("LogisticRegression", **_NEWTON), SK: _LBFGS},
)
LOGISTIC_GLUM = LOGISTIC.but(peers={"glum": glum(family="binomial"), SK: _LBFGS})
LOGISTIC_HARD = LOGISTIC.but(
    peers={SK: sklearn("LogisticRegression", **_NEWTON | {"tol": 1e-9})}, tolerance=1e-4
)
LOGISTIC_L1 = glm("label", family="binomial", alpha=2e-3, l1_ratio=1.0)
LOGISTIC_SPARSE = LOGISTIC.but(
    peers={SK: sklearn("LogisticRegression", C=0.1, solver="newton-cg", tol=1e-6)},
    parameters={"C": 0.1},
    tolerance=1e-2,
)
MULTINOMIAL = Fit(
    "LogisticRegression",
    "grade",
    {SK: sklearn("LogisticRegression", tol=1e-7, max_iter=1_000)},
    {"C": 1.0},
    tolerance=1e-4,
)
POISSON = glm("count", "PoissonRegressor", family="poisson")
POISSON_LEVELS = POISSON.but(peers={"glum": glum(family="poisson", drop_first=True)})
GAMMA = glm("amount", "GammaRegressor", family="gamma")
TWEEDIE = glm("count", family="tweedie", power=1.5)

ROBUST = Errors(
    "LinearRegression",
    "y",
    {"statsmodels": peers.statsmodels_errors, "glum": peers.glum_errors()},
    {"cov_type": "HC1"},
)
CLUSTERED = Errors(
    "LogisticRegression",
    "label",
    {"glum": peers.glum_errors(family="binomial")},
    roles={"cluster": "shop"},
    tolerance=2e-3,  # The small-sample corrections differ.
)
PREDICT = Predict("LinearRegression", "y", {SK: {}}, tolerance=1e-8)
EVALUATE = Evaluate("LinearRegression", "y", {SK: {}}, tolerance=1e-8)
EVALUATE_LOGISTIC = Evaluate("LogisticRegression", "label", {SK: _NEWTON}, tolerance=1e-3)
