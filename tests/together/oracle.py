"""What a case's fit must be, from its dense design matrix with a dummy for each absorbed level."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from tests.together import solving
from tests.together.drawing import EPSILON, POWER, QUANTILES, THETA
from tests.together.solving import NoOracle

LINKS = {
    "identity": links.Identity,
    "log": links.Log,
    "logit": links.Logit,
    "probit": links.Probit,
    "cloglog": links.CLogLog,
    "inverse": links.InversePower,
    "inverse_squared": links.InverseSquared,
}
KNOWN_DISPERSION = ("binomial", "labels", "multinomial", "poisson", "negative_binomial", "theta")


@dataclass
class Answer:
    """The fit of one target in one group. What is None is not unique, or does not exist.

    `unit` is a change of eta that counts as large, and `rate` what that does to each row's mean.
    """

    aliased: list[str]
    unit: float
    mean: np.ndarray | None = None
    rate: np.ndarray | float = 1.0
    coefficients: np.ndarray | None = None
    std_errors: np.ndarray | None = None
    p_values: np.ndarray | None = None
    covariance: np.ndarray | None = None
    is_separated: bool = False
    pinball: list[float] | None = None
    attributes: dict[str, float] = field(default_factory=dict)


def informative_rows(case, table):
    """Without the singletons, and the levels whose effect is infinite."""
    while case.absorb:
        y, idle = table.rows["y"], np.zeros(len(table), bool)
        counts = table.weight if case.weights == "frequency" else 1 + 0 * table.weight
        for codes in map(table.codes, case.absorb):
            idle |= np.bincount(codes, counts)[codes] <= 1
            pushes = _pushes(case, (y == "yes" if case.classifies else y).to_numpy(float))
            idle |= np.abs(np.bincount(codes, pushes))[codes] == np.bincount(codes)[codes]
        if not idle.any():
            break
        table = table.where(~idle)
    return table


def _pushes(case, y):
    """For each row, the direction in which its loss falls for ever, if it has one."""
    if case.family in ("binomial", "labels"):
        return 1.0 * (y == 1) - (y == 0)
    return -1.0 * (y == 0) * (case.family in ("poisson", "negative_binomial", "theta", "tweedie"))


def make_loss(case, y, theta=THETA):
    if case.family == "multinomial":
        return solving.Softmax(1.0 * (y.to_numpy(str)[:, None] == np.unique(y)))
    link = LINKS[case.link]()
    family = {
        "binomial": families.Binomial,
        "labels": families.Binomial,
        "poisson": families.Poisson,
        "gamma": families.Gamma,
        "inverse_gaussian": families.InverseGaussian,
        "tweedie": lambda link: families.Tweedie(link, POWER),
        "negative_binomial": lambda link: families.NegativeBinomial(link, 1 / theta),
        "theta": lambda link: families.NegativeBinomial(link, 1 / theta),
    }.get(case.family, families.Gaussian)(link)
    kind = solving.Binomial if isinstance(family, families.Binomial) else solving.Family
    return kind(family, (y == "yes" if case.classifies else y).to_numpy(float))


class Problem:
    """`X` has the dummies, then the terms that are not aliased, centred if they may be, and scaled.

    Times `to_raw`, its coefficients are those of the table's terms.
    """

    def __init__(self, case, table, target, alpha=0.0):
        self.case, self.table, self.y = case, table, table.rows[target]
        self.weight, self.offset = table.weight.to_numpy(float), table.offset.to_numpy()
        self.loss, names = make_loss(case, self.y), table.terms.columns
        self.n_outputs = self.loss.y.shape[1] if case.family == "multinomial" else 1
        raw, is_slope = table.terms.to_numpy(), names != "Intercept"
        means = np.average(raw, 0, self.weight) * is_slope
        varies = np.ptp(raw, axis=0) > 0
        means = np.where(varies, means, raw[0] * is_slope)
        deviations = np.sqrt(np.average((raw - means) ** 2, 0, self.weight)) * is_slope
        centres = means * (not case.no_intercept)
        scales = np.sqrt(np.average((raw - centres) ** 2, 0, self.weight))
        scales[scales == 0] = 1
        to_raw = np.diag(1 / scales)
        to_raw[:, ~is_slope] -= (centres / scales)[:, None]

        factors = np.array([(case.penalty_weights or {}).get(name, 1) for name in names]) * is_slope
        sizes = deviations / scales if case.standardize else 1 / scales
        ratio = case.l1_ratio or 0
        l1, l2 = alpha * ratio * factors * sizes, alpha * (1 - ratio) * factors * sizes**2
        ends = np.array([(case.bounds or {}).get(name, (None, None)) for name in names], float)
        low, high = (np.where(np.isnan(ends), [-np.inf, np.inf], ends) * scales[:, None]).T

        dummies = [np.eye(codes.max() + 1)[codes] for codes in map(table.codes, case.absorb)]
        self.n_levels = [block.shape[1] for block in dummies]
        X, m = np.hstack([*dummies, (raw - centres) / scales]), sum(self.n_levels)
        l1, l2 = np.pad(l1, (m, 0)), np.pad(l2, (m, 0))
        low, high = np.r_[np.full(m, -np.inf), low], np.r_[np.full(m, np.inf), high]
        is_bounded = np.isfinite(low) | np.isfinite(high)
        kept, rooted = (l1 + l2 > 0) | is_bounded, X * np.sqrt(self.weight)[:, None]
        kept[~kept] = solving.independent_columns(rooted[:, ~kept])
        loose = kept & (l2 == 0)
        self.is_unique = (
            not (l1.any() or case.bounds) or solving.independent_columns(rooted[:, loose]).all()
        )
        self.X, self.kept = X[:, kept], kept[m:]
        self.to_raw = np.vstack([np.zeros((m, len(names))), to_raw])[kept]
        if len(table) < self.X.shape[1] + 5:
            raise NoOracle("under 5 rows more than columns")

        parts = [np.tile(part[kept], (self.n_outputs, 1)) for part in (l1, l2, low, high)]
        if self.n_outputs > 1:  # The first class is the reference, wherever no penalty decides.
            is_reference = (l1 + l2)[kept] == 0
            parts[2][0, is_reference] = parts[3][0, is_reference] = 0
        self.penalty = solving.Penalty(*parts)

    @property
    def unit(self):
        if self.case.link == "identity":
            return np.sqrt(np.cov(self.loss.y - self.offset, aweights=self.weight))
        is_inverse = self.case.link.startswith("inverse")
        return self.loss.family.link(self.loss.y.mean()) if is_inverse else 1.0

    def eta(self, b):
        return self.X @ b.T + self.offset[:, None]

    def minimise(self, rows=slice(None), start=None):
        X, weight, offset = self.X[rows], self.weight[rows], self.offset[rows]
        loss = replace(self.loss, y=self.loss.y[rows])
        if start is None:
            start = np.zeros((self.n_outputs, X.shape[1]))
            if self.n_outputs == 1 and not self.case.no_intercept:
                level = loss.family.link(loss.y.mean()) - np.log(np.exp(offset).mean())
                start[0, : self.n_levels[0] if self.n_levels else 1] = level
        more = self.weight.sum() / weight.sum()  # The penalty is set against all the rows.
        penalty = replace(self.penalty, l1=more * self.penalty.l1, l2=more * self.penalty.l2)
        return solving.minimise(loss, X, weight, offset, penalty, start, self.unit)


def solve(case, table, target="y", alpha=0.0):
    if table.rows[target].nunique() < (3 if case.family == "multinomial" else 2):
        raise NoOracle("the target is constant, or lacks a class")
    problem = Problem(case, table, target, alpha)
    answer = Answer(list(table.terms.columns[~problem.kept]), problem.unit)
    X, weight = problem.X, problem.weight
    if case.family == "huber":
        b, scale = solving.huber(X, problem.loss.y - problem.offset, weight, EPSILON)
        b, answer.attributes["scale_"] = b[None], scale
    elif case.is_robust:
        quantiles = QUANTILES if case.family == "quantiles" else QUANTILES[:1]
        y = problem.loss.y - problem.offset
        answer.pinball = [solving.least_pinball(X, y, weight, each) for each in quantiles]
        return answer
    elif case.instruments:
        b, X = _two_stages(problem, answer)
    else:
        b, converged = problem.minimise()
        is_far = np.ptp(problem.eta(b) - problem.offset[:, None]) > 12 * problem.unit
        if (is_far or not converged) and _find_separation(problem, answer):
            return answer
        if not converged:
            raise NoOracle("no finite optimum was found")
        b = _with_theta(problem, b, answer) if case.family == "theta" else b

    eta = problem.eta(b)
    _note_means(problem, eta, answer)
    if not (case.is_robust or case.second_target):
        answer.attributes["deviance_"] = 2 * weight @ problem.loss.losses(eta)
    if problem.is_unique and not (alpha and _is_lost_in_rounding(problem, eta)):
        answer.coefficients = b @ problem.to_raw
        if problem.n_outputs > 1 and alpha and not case.no_intercept:  # The intercepts add up to 0.
            answer.coefficients[:, 0] -= answer.coefficients[:, 0].mean()
    if not (case.is_robust or case.is_penalised or case.bounds or case.solver == "gradient"):
        _note_errors(problem, X, eta, answer)
    return answer


def _is_lost_in_rounding(problem, eta):
    """Whether only a ridge tells some terms apart, and it is too weak for the oracle to feel."""
    curvature = solving.gram(problem.X, problem.weight, problem.loss.information(eta))
    curvature += np.diag(problem.penalty.l2.ravel()) * problem.weight.sum()
    free = (problem.penalty.low < problem.penalty.high).ravel()
    return solving.condition_number(curvature[np.ix_(free, free)]) > 1e10


def _note_means(problem, eta, answer):
    answer.mean = problem.loss.mean(eta)
    if problem.n_outputs == 1:
        answer.rate = np.abs(problem.loss.family.link.inverse_deriv(eta))


def _find_separation(problem, answer):
    """The separated rows are fitted exactly, and the others as if they were alone."""
    if problem.n_outputs > 1:
        answer.is_separated = solving.are_classes_separated(
            problem.X, problem.loss.y, problem.penalty
        )
        return answer.is_separated
    pushes = _pushes(problem.case, problem.loss.y)
    separated = solving.separated_rows(problem.X, pushes, problem.penalty)
    if not separated.any():
        return False
    answer.is_separated = True
    if problem.case.family != "theta" and len(set(problem.loss.y[~separated])) > 1:
        b, converged = problem.minimise(~separated)
        if converged:
            _note_means(problem, problem.eta(b), answer)
            answer.mean[separated, 0], answer.rate[separated] = problem.loss.y[separated], np.inf
    return True


def _with_theta(problem, b, answer):
    theta = THETA
    for _ in range(100):
        mean, before = problem.loss.mean(problem.eta(b))[:, 0], theta
        theta = solving.likeliest_theta(problem.loss.y, mean, problem.weight)
        problem.loss = make_loss(problem.case, problem.y, theta)
        b, converged = problem.minimise(start=b)
        if converged and abs(theta / before - 1) < 1e-9:
            answer.attributes["theta_"] = theta
            return b
    raise NoOracle("theta did not settle")


def _two_stages(problem, answer):
    """The coefficients, and the columns with the endogenous one replaced by its first stage."""
    table, root = problem.table, np.sqrt(problem.weight)[:, None]
    is_endogenous = problem.to_raw[:, table.terms.columns.get_loc("d")] != 0
    instruments = table.rows[list(problem.case.instruments)].to_numpy()
    Z = np.c_[problem.X[:, ~is_endogenous], instruments]
    X = Z @ np.linalg.lstsq(root * Z, root * problem.X)[0]
    y = (problem.loss.y - problem.offset)[:, None]
    return np.linalg.lstsq(root * X, root * y)[0].T, X


def _note_errors(problem, X, eta, answer):
    """R's `glm` and `sandwich`, with fixest's rules for small samples."""
    case, weight, loss = problem.case, problem.weight, problem.loss
    is_frequency, first = case.weights == "frequency", int(problem.n_outputs > 1)
    information, slopes = loss.information(eta)[:, first:, first:], loss.slopes(eta)[:, first:]
    gram = solving.gram(X, weight, information)
    scale = np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    if solving.condition_number(gram) > 1e10:
        raise NoOracle("ill-conditioned: the information's condition number is over 1e10")
    bread = np.linalg.inv(gram / scale) / scale
    scores = (slopes[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    n = weight.sum() if is_frequency else len(X)
    p = problem.kept.sum() * slopes.shape[1]
    p += sum(problem.n_levels) - len(problem.n_levels) + 1 if problem.n_levels else 0
    has_dispersion = case.family not in KNOWN_DISPERSION or case.pearson
    df = answer.attributes["df_residual_"] = n - p

    if case.cluster:
        clusters = list(map(problem.table.codes, case.cluster))
        for codes in map(problem.table.codes, case.absorb):
            if any(len({*zip(codes, each, strict=True)}) == codes.max() + 1 for each in clusters):
                p -= codes.max()
        meat, fewest = 0, min(each.max() + 1 for each in clusters)
        for size in (1, 2):
            for names in combinations(case.cluster, size):
                codes = problem.table.codes(":".join(names))
                sums = np.zeros((codes.max() + 1, scores.shape[1]))
                np.add.at(sums, codes, scores * weight[:, None])
                meat += sums.T @ sums * (-1) ** (size + 1)
        covariance = bread @ meat @ bread * fewest / (fewest - 1 or np.nan) * (n - 1) / (n - p)
        df = fewest - 1
    elif case.cov_type:
        squares = weight if is_frequency else weight**2
        if power := {"HC2": 1, "HC3": 2}.get(case.cov_type):
            leverages = information[:, 0, 0] * (X @ bread * X).sum(axis=1) * squares / weight
            squares = squares / np.where(leverages < 1 - 1e-9, 1 - leverages, np.inf) ** power
        covariance = bread @ (scores.T * squares @ scores) @ bread
        covariance *= n / df if case.cov_type == "HC1" else 1
    else:
        pearson = weight @ (slopes[:, 0] ** 2 / information[:, 0, 0])
        covariance = bread * (
            pearson / df if has_dispersion else (n - 1) / df if case.absorb else 1
        )

    to_raw = np.kron(np.eye(slopes.shape[1]), problem.to_raw)
    covariance = to_raw.T @ covariance @ to_raw
    variances = covariance.diagonal().reshape(slopes.shape[1], -1)
    variances = np.where(problem.kept, variances, np.nan)
    if not (variances < 0).any():  # Two-way clusters can give them, and remedies differ.
        answer.covariance = covariance
        answer.std_errors = np.sqrt(np.pad(variances, [(first, 0), (0, 0)], constant_values=np.nan))
        answer.p_values = solving.p_values(
            answer.coefficients / answer.std_errors, df if has_dispersion else np.inf
        )


def first_stage_f(case, table):
    """The Wald statistic of the instruments, over their number. NaN if the errors have none."""
    names = list(case.instruments)
    terms = table.terms.drop(columns="d").join(table.rows[names])
    first = replace(table, terms=terms, offset=0 * table.offset)
    answer = solve(replace(case, instruments=()), first, "d")
    if answer.covariance is None:
        return np.nan
    own = slice(-len(names), None)
    slopes = answer.coefficients[0, own]
    return slopes @ np.linalg.solve(answer.covariance[own, own], slopes) / len(names)


def held_out_deviances(case, table, alpha):
    """Each fold's weighted mean deviance, or NaN if the other folds leave its predictions open."""
    deviances = []
    for fold in np.unique(table.rows["fold"]):
        training, held = (table.where((table.rows["fold"] == fold) == side) for side in (0, 1))
        problem = Problem(case, training, "y", alpha)
        b, converged = problem.minimise()
        if not converged:
            raise NoOracle("a fold has no finite optimum")
        eta = held.terms.to_numpy() @ (b @ problem.to_raw).T + held.offset.to_numpy()[:, None]
        deviance = 2 * np.average(make_loss(case, held.rows["y"]).losses(eta), weights=held.weight)
        is_open = not problem.is_unique and _rank(training) < _rank(table)
        deviances.append(np.nan if is_open else deviance)
    return np.array(deviances)


def _rank(table):
    terms = table.terms - table.terms.mean() * (table.terms.columns != "Intercept")
    return solving.independent_columns(terms.to_numpy()).sum()
