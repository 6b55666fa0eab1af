"""What is computed, by glr_dask and by each peer, whatever the data and however it is held."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import peers
from datasets import Targets
from peers import cholesky, glum, sklearn
from scipy.special import logit

import glr_dask as glr


@dataclass(frozen=True)
class Fit:
    """The first peer's answer is the reference.

    `roles` maps arguments of `fit` to columns that are loaded beside the target. `options` are
    further arguments of `fit`.
    """

    estimator: str
    target: str
    peers: dict
    parameters: dict = field(default_factory=dict)
    roles: dict = field(default_factory=dict)
    tolerance: float = 1e-5
    options: dict = field(default_factory=dict)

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
            return self.answer(self.model(features).fit(X, y, **roles, **self.options))

        return fit

    def theirs(self, data, name):
        return self.peers[name]

    def but(self, **changes):
        return replace(self, **changes)


class Errors(Fit):
    def answer(self, model):
        return np.log(np.diag(model.covariance_)) / 2


class Table(Fit):
    """The answer is the estimates and their standard errors, in the order of the terms' names."""

    def answer(self, model):
        return model.coef_table().sort_index()[["coef", "std_error"]].to_numpy()


class Theta(Fit):
    def answer(self, model):
        return np.r_[peers.coefficients(model), model.theta_]


class Deviance(Fit):
    def answer(self, model):
        return np.array([model.deviance_])


class Imputed(Fit):
    def answer(self, model):
        gaps_last = np.argsort([term.startswith("missing(") for term in model.terms_], stable=True)
        return np.r_[model.intercept_, model.coef_[gaps_last]]


class Curves(Fit):
    points = np.random.default_rng(0).uniform(-2, 2, (50, 3))

    def answer(self, model):
        return model.predict([dict(zip(("x0", "x1", "x2"), p, strict=True)) for p in self.points])


class ManyTargets(Fit):
    columns = list(Targets.names)  # noqa: RUF012

    def ours(self, data, features):
        return lambda X, *targets: self.answer(self.model(features).fit(X, list(targets)))

    def theirs(self, data, name):
        return lambda x, *targets: self.peers[name](x, np.array(targets).T)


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


class OneRow(Predict):
    """A service's calls: each row comes as a dict, and is predicted alone."""

    def requests(self, x):
        names = [f"x{j}" for j in range(x.shape[1])]
        return (dict(zip(names, row, strict=True)) for row in x.tolist())

    def ours(self, data, features):
        return super().ours(data, data.features)

    def use_ours(self, model, X):
        return np.ravel([model.predict(row) for row in self.requests(X)])

    def use_theirs(self, model, x):
        return np.ravel([model.predict(np.array([[*row.values()]])) for row in self.requests(x)])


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


def by_formula(formula, **parameters):
    return {"features": None, "formula": formula} | parameters


def econometric(formula, cluster=(), family="gaussian"):
    errors = {"CRV1": "+".join(cluster)} if cluster else "iid"
    peer = peers.fixest("feols" if family == "gaussian" else "fepois", formula, vcov=errors)
    options = {"cluster": list(cluster)} if cluster else {}
    parameters = by_formula(formula, family=family)
    return Table("GLM", formula.split()[0], {"pyfixest": peer}, parameters, options=options)


SK, FOLDS = "scikit-learn", {"folds": "fold"}
_UNPENALISED = {"C": np.inf, "tol": 1e-7, "max_iter": 1_000}
_NEWTON = _UNPENALISED | {"solver": "newton-cholesky"}

OLS = Fit("LinearRegression", "y", {SK: cholesky}, tolerance=1e-8)
OLS_DEFAULT_PEER = OLS.but(peers={SK: sklearn("LinearRegression")})
OLS_LEVELS = OLS.but(peers={"glum": glum(drop_first=True)})
WEIGHTED = OLS.but(roles={"sample_weight": "weight"})
QUADRATIC = OLS.but(peers={SK: peers.quadratic}, parameters={"degree": 2})
FORMULA = OLS.but(
    peers={SK: peers.formula},
    parameters=by_formula("y ~ x0 + x1 + x2 + I(x3**2) + x0:x1"),
)
RIDGE = Fit("Ridge", "y", {SK: partial(cholesky, alpha=100.0)}, {"alpha": 100.0}, tolerance=1e-8)
LASSO, ELASTIC_NET = penalised("Lasso", alpha=0.01), penalised("ElasticNet", alpha=0.01)
CONSTRAINED = Fit("ConstrainedRegression", "y", {SK: peers.within_unit_l1_norm}, {"max_l1": 1.0})
LOGIT_LINEAR = Fit("LogitLinearRegression", "share", {SK: lambda x, y: cholesky(x, logit(y))})
PER_GROUP = Groups(
    "LinearRegression",
    "y",
    {"pandas": peers.group_by_group(peers.normal_equations)},
    tolerance=1e-8,
)

LOGISTIC = Fit(
    "LogisticRegression",
    "label",
    {SK: sklearn("LogisticRegression", **_NEWTON)},
)
LOGISTIC_GLUM = LOGISTIC.but(peers={"glum": glum(family="binomial")})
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
    {"glum": peers.glum_errors()},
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
ONE_ROW = OneRow("LinearRegression", "y", {SK: {}}, tolerance=1e-8)

_FOUR = "x0 + x1 + x2 + x3"
ABSORBED = econometric(f"y ~ {_FOUR} | c0 + c1", ["c0"])
ABSORBED_POISSON = econometric(f"count ~ {_FOUR} | c0 + c1", ["c0"], "poisson")
INSTRUMENTS = econometric("y ~ x2 + x3 | x0 ~ x1")
ABSORBED_INSTRUMENTS = econometric("y ~ x2 + x3 | c0 | x0 ~ x1", ["c0"])
TWO_WAY_ERRORS = econometric(f"y ~ {_FOUR}", ["c0", "c1"])

_KNOTS = [-1.5, -0.75, 0.0, 0.75, 1.5]
SPLINES = Curves(
    "LinearRegression",
    "y",
    {SK: peers.splines(_KNOTS, Curves.points)},
    by_formula("y ~ " + " + ".join(f"bs(x{j}, knots={_KNOTS})" for j in range(3))),
)
IMPUTED = Imputed("LinearRegression", "y", {SK: peers.imputed}, {"missing": "impute"})
QUANTILE = Fit(
    "QuantileRegression",
    "amount",
    {"pyfixest": peers.fixest_quantile(f"amount ~ {_FOUR}", 0.75)},
    {"quantile": 0.75},
    tolerance=1e-4,
)
HUBER = Fit("HuberRegression", "amount", {SK: peers.huber}, tolerance=1e-4)
THETA = Theta(
    "GLM", "count", {"glum": peers.negative_binomial}, {"family": "negative_binomial"}, {}, 1e-4
)
PER_GROUP_LOGISTIC = Groups(
    "LogisticRegression", "label", {SK: peers.group_by_group(LOGISTIC.peers[SK])}
)
SMALL_GROUPS = PER_GROUP.but(peers={"NumPy": peers.stacked_groups}, tolerance=1e-6)
REPEATED = LOGISTIC.but(peers={"Polars, glum": peers.tallied_logistic})

LOGISTIC_LEVELS = LOGISTIC.but(peers={"glum": glum(family="binomial", drop_first=True)})
MANY_LEVELS = LOGISTIC_SPARSE.but(peers={SK: peers.one_hot(LOGISTIC_SPARSE.peers[SK])})
_L1 = {"C": 0.05, "l1_ratio": 1.0, "fit_intercept": False}  # liblinear penalises an intercept.
SPARSE_L1 = LOGISTIC_SPARSE.but(
    peers={SK: sklearn("LogisticRegression", solver="liblinear", tol=1e-6, **_L1)}, parameters=_L1
)
WIDE_LASSO = Fit("Lasso", "y", {SK: sklearn("Lasso", alpha=0.05, tol=1e-8)}, {"alpha": 0.05})
MANY_CLASSES = MULTINOMIAL.but(tolerance=1e-3)
MANY_TARGETS = ManyTargets("LinearRegression", "y", {SK: cholesky}, tolerance=1e-8)
SLOPES_BY_LEVEL = Deviance(
    "LinearRegression", "y", {"NumPy": peers.slopes_by_level}, by_formula("y ~ c0 * (x0 + x1)")
)
NON_NEGATIVE = OLS.but(
    peers={SK: sklearn("Lasso", alpha=1e-12, positive=True, precompute=True, tol=1e-10)},
    parameters={"bounds": {f"x{j}": (0, None) for j in range(20)}},
    tolerance=1e-5,
)
