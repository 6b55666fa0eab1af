"""Plain dense solvers, which owe nothing to glr_dask. The families are those of statsmodels."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse, special, stats


class NoOracle(Exception):
    """The right answer cannot be told. The message is the rule that says so."""


@dataclass(frozen=True)
class Family:
    """Half of a statsmodels family's deviance. `eta` has a row for each y, and one column."""

    family: object
    y: np.ndarray

    def mean(self, eta):
        return self.family.link.inverse(eta)

    def losses(self, eta):
        if "Inverse" in type(self.family.link).__name__ and (eta <= 0).any():
            return np.full(len(eta), np.inf)
        return self.family._resid_dev(self.y, self.mean(eta[:, 0])) / 2

    def slopes(self, eta):
        mean = self.mean(eta)
        rate = self.family.link.inverse_deriv(eta) / self.family.variance(mean)
        return (mean - self.y[:, None]) * rate

    def information(self, eta):
        rate = self.family.link.inverse_deriv(eta)
        return (rate**2 / self.family.variance(self.mean(eta)))[:, :, None]

    def curvature(self, eta):
        """The observed information, where it is not much under the expected."""
        h = 1e-5 * np.abs(eta).clip(1e-3 * np.abs(eta).mean() + 1e-300)
        observed = ((self.slopes(eta + h) - self.slopes(eta - h)) / (2 * h))[:, :, None]
        return np.maximum(observed, 1e-3 * self.information(eta))


class Binomial(Family):
    """In logarithms, since statsmodels clips a mean near 0 or 1, and so caps a far row's loss."""

    def _logs(self, eta):
        """Of the mean, of 1 less the mean, and of the mean's derivative."""
        match type(self.family.link).__name__:
            case "Probit":
                return special.log_ndtr(eta), special.log_ndtr(-eta), stats.norm.logpdf(eta)
            case "CLogLog":
                hazard = np.exp(eta.clip(-700, 700))
                return np.log(-np.expm1(-hazard)), -hazard, eta - hazard
        yes, no = special.log_expit(eta), special.log_expit(-eta)
        return yes, no, yes + no

    def losses(self, eta):
        (yes, no, _), y = self._logs(eta[:, 0]), self.y
        return -(y * yes + (1 - y) * no + special.entr(y) + special.entr(1 - y))

    def slopes(self, eta):
        (yes, no, rate), y = self._logs(eta), self.y[:, None]
        return (1 - y) * np.exp(rate - no) - y * np.exp(rate - yes)

    def information(self, eta):
        yes, no, rate = self._logs(eta)
        return np.exp(2 * rate - yes - no)[:, :, None]


@dataclass(frozen=True)
class Softmax:
    """`y` has an indicator for each class."""

    y: np.ndarray

    def mean(self, eta):
        return special.softmax(eta, axis=1)

    def losses(self, eta):
        return -(self.y * special.log_softmax(eta, axis=1)).sum(axis=1)

    def slopes(self, eta):
        return self.mean(eta) - self.y

    def information(self, eta):
        p = self.mean(eta)
        return p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])

    curvature = information


@dataclass(frozen=True)
class Penalty:
    """Each has the shape of the coefficients: (outputs, columns)."""

    l1: np.ndarray
    l2: np.ndarray
    low: np.ndarray
    high: np.ndarray


def gram(X, weight, blocks):
    """The weighted sum over the rows of kron(block, x x')."""
    outputs = range(blocks.shape[1])
    return np.block([[X.T * (weight * blocks[:, i, j]) @ X for j in outputs] for i in outputs])


def minimise(loss, X, weight, offset, penalty, start, unit):
    """Newton steps, each a bounded least squares within one orthant, where the L1 norm is linear.

    Returns the coefficients, and whether a step moved eta by under 1e-9 `unit`.
    """
    share, shape = weight / weight.sum(), start.shape
    l1, l2, low, high = (part.ravel() for part in vars(penalty).values())

    def eta_of(b):
        return X @ b.reshape(shape).T + offset[:, None]

    def objective(b):
        return share @ loss.losses(eta_of(b)) + l1 @ np.abs(b) + l2 @ b**2 / 2

    b, settled = start.ravel().clip(low, high), 0
    for _ in range(80):
        eta = eta_of(b)
        gradient = (loss.slopes(eta).T * share @ X).ravel() + l2 * b
        sign = np.where(b == 0, -np.sign(gradient), np.sign(b)) * (l1 > 0)
        floor = np.where(sign > 0, low.clip(0), low)
        ceiling = np.where(sign < 0, high.clip(None, 0), high)
        free = (floor < ceiling) & ~((b == 0) & (np.abs(gradient) < l1))
        hessian = (gram(X, share, loss.curvature(eta)) + np.diag(l2))[np.ix_(free, free)]
        if not np.isfinite(hessian).all():
            break
        target = b.copy()
        target[free] = _quadratic_step(
            hessian, (gradient + l1 * sign)[free], b[free], floor[free], ceiling[free]
        )
        step, length, before = target - b, 1.0, objective(b)
        while length > 1e-9 and not objective(b + length * step) <= before + 1e-12 * abs(before):
            length /= 2
        b = target if length == 1 else b + length * step
        settled = (settled + 1) * (np.abs(eta_of(step) - offset[:, None]).max() < 1e-9 * unit)
        if settled == 2:
            break
    return b.reshape(shape), settled == 2


def _quadratic_step(hessian, gradient, b, floor, ceiling):
    if not len(b):
        return b
    scale = np.sqrt(hessian.diagonal()).clip(1e-150)
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    root = np.sqrt(values.clip(1e-11))[:, None] * vectors.T
    target = -(gradient / scale) @ vectors / np.sqrt(values.clip(1e-11))
    size = np.abs(target).max() or 1.0
    limits = (floor - b) * scale / size, (ceiling - b) * scale / size
    found = optimize.lsq_linear(root, target / size, limits, "bvls", 1e-14, max_iter=500)
    inside = (b + found.x * size / scale).clip(floor, ceiling)
    return np.select([found.active_mask < 0, found.active_mask > 0], [floor, ceiling], inside)


def separated_rows(X, pushes, penalty):
    """The rows whose eta can go to infinity in the direction of `pushes`, moving no other's."""
    pushed, n = pushes != 0, np.count_nonzero(pushes)
    held = (penalty.l1 + penalty.l2).ravel() > 0
    down, up = (~held & np.isinf(end.ravel()) for end in (penalty.low, penalty.high))
    found = optimize.linprog(
        np.r_[np.zeros(X.shape[1]), -np.ones(n)],
        A_ub=sparse.hstack([sparse.csr_array(-(X.T * pushes).T[pushed]), sparse.eye_array(n)]),
        b_ub=np.zeros(n),
        A_eq=sparse.hstack([sparse.csr_array(X[~pushed]), sparse.csr_array((len(X) - n, n))]),
        b_eq=np.zeros(len(X) - n),
        bounds=[*zip(-1e6 * down, 1e6 * up, strict=True), *[(0, 1)] * n],
    )
    separated = np.zeros(len(X), bool)
    separated[pushed] = found.success and found.x[X.shape[1] :] > 0.5
    return separated


def are_classes_separated(X, y, penalty):
    """Whether some row's own class can gain on another for ever, while no row's loses."""
    contrasts = [(y - other)[:, :, None] * X[:, None, :] for other in np.eye(y.shape[1])]
    margins = np.concatenate(contrasts).reshape(-1, penalty.l1.size)
    return separated_rows(margins, np.ones(len(margins)), penalty).any()


def least_pinball(X, y, weight, quantile):
    """The least weighted sum of pinball losses, from the dual linear programme."""
    unit, share = np.abs(y).mean(), weight / weight.mean()
    limits = np.c_[(quantile - 1) * share, quantile * share]
    found = optimize.linprog(
        -y / unit, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=limits, method="highs-ipm"
    )
    if not found.success:
        raise NoOracle("the linear programme failed")
    return -found.fun * unit * weight.mean()


def huber(X, y, weight, epsilon):
    """The coefficients and the scale, by reweighted least squares."""
    b, scale, pull = np.zeros(X.shape[1]), y.std(), weight
    for _ in range(3000):
        step = np.linalg.solve(X.T * pull @ X, X.T * pull @ (y - X @ b))
        b, before = b + step, scale
        sizes = np.abs(y - X @ b).clip(1e-300)
        scale = np.sqrt(np.average(sizes.clip(None, epsilon * scale) ** 2, weights=weight))
        pull = weight * np.minimum(1, epsilon * scale / sizes)
        if np.abs(X @ step).max() + abs(scale - before) < 1e-10 * scale:
            if not independent_columns(X[sizes < (1 - 1e-6) * epsilon * scale]).all():
                raise NoOracle("Huber's optimum is not unique: outliers alone decide some term")
            return b, scale
        if scale < 1e-6 * y.std():
            break
    raise NoOracle("Huber's scale runs to 0, or its optimum is too flat to find")


def likeliest_theta(y, mean, weight):
    def score(log_theta):
        theta = np.exp(log_theta)
        own = special.digamma(y + theta) - special.digamma(theta) - np.log1p(mean / theta)
        return weight @ (own + (mean - y) / (theta + mean))

    if not score(-8) > 0 > score(7):
        raise NoOracle("theta has no optimum under 1,000")
    return np.exp(optimize.brentq(score, -8, 7, xtol=1e-13))


def independent_columns(X):
    """Those that are no combination of earlier ones. It must be clear which they are."""
    basis, kept = np.empty((len(X), 0)), []
    for column in X.T:
        rest = column - basis @ (basis.T @ column)
        rest = rest - basis @ (basis.T @ rest)
        share = np.linalg.norm(rest) / (np.linalg.norm(column) or 1)
        if 1e-9 < share < 1e-5:
            raise NoOracle("ill-conditioned: a column is within 1e-5 of the earlier ones")
        kept.append(share > 1e-9)
        basis = np.c_[basis, rest / np.linalg.norm(rest)] if kept[-1] else basis
    return np.array(kept, bool)


def condition_number(gram):
    scale = np.sqrt(gram.diagonal()).clip(1e-150)
    return np.linalg.cond(gram / np.outer(scale, scale))


def p_values(statistics, df):
    return 2 * (stats.t(df) if np.isfinite(df) else stats.norm).sf(np.abs(statistics))
