"""Drawing a case from its seed: which features it combines, and its rows.

Each choice has a random stream of its own, so a new choice leaves a seed's others as they were.
"""

from dataclasses import dataclass, fields
from zlib import crc32

import numpy as np
import pandas as pd
from scipy import special

from glr_dask.fitting.combinations import Feature, refusal

LOSSES = {
    "gaussian/identity": 14,
    "gaussian/log": 1,
    "binomial/logit": 2,
    "binomial/probit": 1,
    "binomial/cloglog": 1,
    "labels/logit": 3,
    "multinomial/logit": 2,
    "poisson/log": 6,
    "negative_binomial/log": 1,
    "theta/log": 1,
    "gamma/log": 2,
    "gamma/inverse": 0.5,
    "inverse_gaussian/log": 0.5,
    "inverse_gaussian/inverse_squared": 0.5,
    "tweedie/log": 1,
    "quantile/identity": 2,
    "quantiles/identity": 1,
    "huber/identity": 2,
}
THETA, POWER, QUANTILES, EPSILON, HALF_LIFE_DAYS = 2.0, 1.5, (0.3, 0.5, 0.9), 1.35, 30
CLASS_WEIGHTS = {"no": 0.5, "yes": 3.0}

Term = tuple[str, ...]
"""The factors of a term, as a formula spells them."""


class Dice:
    def __init__(self, seed):
        self.seed = seed

    def stream(self, name):
        return np.random.default_rng([self.seed, crc32(name.encode())])

    def chance(self, name, probability):
        return bool(self.stream(name).random() < probability)

    def pick(self, name, options):
        """One of a list, or one key of a dict of odds."""
        odds = np.array([*options.values()] if isinstance(options, dict) else [1] * len(options))
        return list(options)[self.stream(name).choice(len(odds), p=odds / odds.sum())]

    def maybe(self, name, probability, options):
        return self.pick(name, options) if self.chance(f"{name}?", probability) else None


@dataclass
class Case:
    """Whatever is None or empty was not drawn."""

    seed: int
    family: str
    link: str
    terms: tuple[Term, ...] = ()
    no_intercept: bool = False
    absorb: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    second_target: bool = False
    weights: str | None = None
    class_weight: str | None = None
    half_life: bool = False
    offset: str | None = None
    missing: str | None = None
    min_count: int | None = None
    reference: str | None = None
    alpha: float | None = None
    l1_ratio: float | None = None
    standardize: bool = False
    penalty_weights: dict | None = None
    bounds: dict | None = None
    max_l1: float | None = None
    folds: str | None = None
    by: str | None = None
    cov_type: str | None = None
    cluster: tuple[str, ...] = ()
    solver: str | None = None
    refine: bool = False
    pearson: bool = False
    warm_start: bool = False
    by_formula: bool = True
    route: str | None = None
    saved: bool = False
    sql: bool = False
    kind: str = "pandas"
    n_parts: int = 1
    n_rows: int = 0
    sorted_by: str | None = None
    oddities: tuple[str, ...] = ()

    def __str__(self):
        drawn = {each.name: getattr(self, each.name) for each in fields(self)}
        drawn["terms"] = self.formula
        return ", ".join(f"{name}={value!r}" for name, value in drawn.items() if value)

    @property
    def is_least_squares(self):
        return (self.family, self.link) == ("gaussian", "identity")

    @property
    def is_robust(self):
        return self.family in ("quantile", "quantiles", "huber")

    @property
    def classifies(self):
        return self.family in ("labels", "multinomial")

    @property
    def is_penalised(self):
        return bool(self.alpha or self.folds or self.max_l1)

    @property
    def targets(self):
        return ["y", "y2"] if self.second_target else ["y"]

    @property
    def formula(self):
        parts = [" + ".join(["0"] * self.no_intercept + [":".join(term) for term in self.terms])]
        parts += [" + ".join(self.absorb)] if self.absorb else []
        parts += ["d ~ " + " + ".join(self.instruments)] if self.instruments else []
        return f"{' + '.join(self.targets)} ~ {' | '.join(parts)}"

    @property
    def refusal(self):
        """What the table of combinations says against this case, if anything."""
        present = {
            Feature.OTHER_LOSS: not self.is_least_squares,
            Feature.STEPS: self.solver == "newton",
            Feature.GRADIENT: self.solver == "gradient",
            Feature.PENALTY: self.alpha or self.folds,
            Feature.BOUNDS: self.bounds,
            Feature.NORM_LIMITS: self.max_l1,
            Feature.FOLDS: self.folds,
            Feature.GROUPS: self.by,
            Feature.TARGETS: self.second_target,
            Feature.BALANCED: self.class_weight == "balanced",
            Feature.SANDWICH: self.cov_type or self.cluster,
            Feature.REFINE: self.refine,
            Feature.NO_ROWS: self.route == "partial_fit",
            Feature.CLUSTERS: self.cluster,
            Feature.LEVERAGES: self.cov_type in ("HC2", "HC3"),
            Feature.EFFECTS: self.absorb,
            Feature.INSTRUMENTS: self.instruments,
            Feature.ROBUST_LOSS: self.is_robust,
            Feature.QUANTILES: self.family == "quantiles",
            Feature.THETA: self.family == "theta",
        }
        return refusal(feature for feature, is_present in present.items() if is_present)


def draw_case(seed):
    dice = Dice(seed)
    case = Case(seed, *dice.pick("loss", LOSSES).split("/"), _draw_terms(dice))
    _draw_shape(dice, case)
    _draw_roles(dice, case)
    # Most cases leave out a feature that the table refuses, or few would be fitted.
    is_reckless, wishes = dice.chance("reckless", 0.12), _draw_wishes(dice, case)
    for name in sorted(wishes, key=lambda name: dice.stream(f"turn of {name}").random()):
        if wishes[name]:
            before = getattr(case, name)
            setattr(case, name, wishes[name])
            if not _can_be_written(case) or case.refusal and not is_reckless:
                setattr(case, name, before)
    if case.alpha or case.folds:
        case.l1_ratio = dice.pick("l1_ratio", [0.0, 0.5, 1.0])
        case.standardize = dice.chance("standardize", 0.5)
        named = {name: dice.pick(f"factor of {name}", [0, 0.2, 3]) for name in _plain(case)[:2]}
        case.penalty_weights = dice.maybe("penalty_weights", 0.3, [named])
    case.no_intercept = not case.absorb and dice.chance("no intercept", 0.08)
    case.no_intercept &= not case.link.startswith("inverse")  # Only an intercept keeps eta over 0.
    is_plain = all(len(term) == 1 and term[0].isalpha() for term in case.terms)
    case.by_formula = not is_plain or bool(case.instruments) or dice.chance("formula", 0.3)
    case.warm_start = case.route == "store" and dice.chance("warm_start", 0.3)
    return case


def _draw_terms(dice):
    curves = ["bs(x, df=5)", "ns(x, df=3)", "poly(x, 2)", "scale(x)", "center(x)", "qcut(x, 3)"]
    x = dice.maybe("x", 0.4, curves) or "x"
    shapes = ["cut(z, [1, 2])", "bs(z, knots=[1.5], degree=2)", "I(z > 1)"]
    z = dice.maybe("z", 0.75, {"z": 4, "log(z)": 2} | dict.fromkeys(shapes, 1))
    c = dice.maybe("c", 0.65, {"c": 9, "I(c == 'b')": 1})
    k = dice.maybe("k", 0.3, {"C(k)": 4, "C(year // 2)": 1, "C(firm)": 1})
    u, flag = dice.maybe("u", 0.5, ["u"]), dice.maybe("flag", 0.3, ["flag"])
    twice = dice.maybe("aliased", 0.1, ["I(2 * z)"]) if z == "z" else None
    cells = (c, k if k != "C(firm)" else None)
    pair = dice.maybe("interaction", 0.4, [(x, c), (z, c), (x, z), (z, flag), cells])
    if dice.chance("only categories", 0.12):  # Rows that repeat are added up, and fitted as one.
        x, z, u, twice = None, dice.maybe("bands", 0.5, shapes[:1]), None, None
        c, pair = "c", dice.maybe("interaction", 0.4, [("c", cells[1])])
    terms = [(factor,) for factor in (x, z, c, k, u, flag, twice) if factor]
    return (*terms, pair) if pair and all(pair) else tuple(terms)


def _draw_shape(dice, case):
    case.n_rows = dice.pick("rows", {150: 5, 400: 10, 900: 4, 20_000: 1})
    kinds = {"parquet": 5, "hive": 1, "csv": 2, "pandas": 3, "polars": 1, "arrow": 1, "dask": 1}
    case.kind, case.n_parts = dice.pick("kind", kinds), dice.pick("parts", [1, 2, 3, 7])
    case.sorted_by = dice.maybe("sorted", 0.4, ["y", "x", "c", "firm", "g", "date"])
    oddities = ["skewed x", "tied x", "far x", "huge u", "tiny u", "far u", "float32 u", "huge ids"]
    oddities += ["rare levels", "rare flag", "rare events", "huge y", "tiny y", "outliers"]
    oddities += ["skewed weights", "zero weights", "tiny exposures", "dictionaries"]
    case.oddities = tuple(name for name in oddities if dice.chance(name, 0.12))
    case.saved, case.sql = dice.chance("saved", 0.4), dice.chance("sql", 0.25)


def _draw_roles(dice, case):
    case.weights = dice.maybe("weights", 0.45, {"precision": 3, "frequency": 2, "expression": 1})
    if case.family != "multinomial" and not case.link.startswith("inverse"):
        kinds = ["column", "expression", "exposure"] if case.link == "log" else ["column"]
        case.offset = dice.maybe("offset", 0.3, kinds)
    case.missing = dice.maybe("missing", 0.35, ["drop", "impute"])
    case.half_life = case.weights != "frequency" and dice.chance("half_life", 0.08)
    case.pearson = case.family in ("poisson", "binomial") and dice.chance("pearson", 0.2)
    case.min_count = dice.maybe("min_count", 0.12, [5, 25])
    case.reference = dice.maybe("reference", 0.15, ["largest"])


def _draw_wishes(dice, case):
    """The features that the table may refuse, or that not every estimator has."""
    effects = [("firm",), ("firm", "year"), ("firm", "state:year"), ("firm", "year", "g")]
    clusters = [("firm",), ("state",), ("firm", "year")]
    ends = dice.pick("ends", [(0, None), (None, 0), (-0.05, 0.05), (0.1, 0.3)])
    bounds = {name: ends if name != "u" else (0, None) for name in _plain(case)[:2]}
    instruments = [("near",), ("near", "far")]
    return {
        "absorb": dice.maybe("absorb", 0.3, effects),
        "instruments": dice.maybe("instruments", 0.3 * case.is_least_squares or 0.02, instruments),
        "second_target": case.is_least_squares and dice.chance("second target", 0.15),
        "class_weight": case.classifies and dice.maybe("class_weight", 0.4, ["balanced", "given"]),
        "alpha": dice.maybe("alpha", 0.3, [1e-5, 1e-3, 0.02, 0.3]),
        "bounds": dice.maybe("bounds", 0.15, [bounds]),
        "max_l1": case.is_least_squares and dice.maybe("max_l1", 0.08, [0.3, 1.0]),
        "folds": dice.maybe("folds", 0.15, {"column": 3, "random": 1, "groups": 1}),
        "by": dice.maybe("by", 0.2, {"g": 3, "state": 1, "firm": case.n_rows > 400}),
        "cov_type": dice.maybe("cov_type", 0.3, ["HC0", "HC1", "HC2", "HC3"]),
        "cluster": dice.maybe("cluster", 0.3, clusters),
        "solver": dice.maybe("solver", 0.12, ["newton", "gradient"]),
        "refine": dice.chance("refine", 0.06),
        "route": dice.maybe("route", 0.45, {"store": 4, "partial_fit": 1}),
    }


def _plain(case):
    """The terms that a penalty weight or a bound may name."""
    return [name for name in ("z", "log(z)", "flag", "u", "x") if (name,) in case.terms]


def _can_be_written(case):
    """Whether some estimator has all these parameters, and its manual allows them on this input."""
    learns = case.missing == "impute" or case.min_count or case.half_life
    learns = learns or any("(x" in term[0] or "bs(" in term[0] for term in case.terms)
    in_batches = case.is_least_squares and not (case.by or case.folds or case.cluster or learns)
    return not (
        sum(map(bool, (case.alpha, case.folds, case.max_l1))) > 1
        or (case.is_robust and case.is_penalised)
        or (case.second_target and case.folds)
        or (case.family == "multinomial" and (case.absorb or case.folds or case.by))
        or (case.family == "multinomial" and case.cov_type in ("HC2", "HC3"))
        or (case.route == "store" and case.kind not in ("parquet", "hive", "csv"))
        or (case.route == "partial_fit" and not in_batches)
    )


def draw_rows(case):
    """Every column that any case may use. The target depends on most of them."""
    rng, n, odd = Dice(case.seed).stream("data"), case.n_rows, set(case.oddities)
    x, z, u, near, far, confounder = rng.normal(size=(6, n))
    shares = [0.7, 0.2, 0.1 - 5 / n, 3 / n, 2 / n] if "rare levels" in odd else [0.3, 0.4, 0.3]
    c, k = rng.choice(len(shares), n, p=shares), _skewed(rng, 9, n, "rare levels" in odd)
    firm, year = _skewed(rng, min(n // 8, 48), n, "rare levels" in odd), rng.integers(6, size=n)
    flag = rng.random(n) < (6 / n if "rare flag" in odd else 0.4)
    d = 0.8 * near + 0.5 * far + 0.3 * x + 0.6 * confounder
    years = rng.uniform(0.2, 2, n)
    if "tiny exposures" in odd and case.link == "log":
        years[rng.random(n) < 0.1] *= 1e-6

    eta = 0.5 * np.tanh(x) - 0.3 * z + 0.2 * u + 0.3 * flag + 0.2 * d * bool(case.instruments)
    for codes in (c, k, firm, year):
        eta += rng.normal(0, 0.25, 48)[codes]
    eta += np.log(years) if case.offset else 0
    weights = rng.lognormal(0, 2.5 if "skewed weights" in odd else 0.5, n)
    weights = np.ceil(weights) if case.weights == "frequency" else weights
    weights[rng.random(n) < 0.1 * ("zero weights" in odd)] = 0

    x = np.exp(1.5 * x) if "skewed x" in odd else x
    x = np.round(3 * x) if "tied x" in odd else x
    x = x.round(3) if ("qcut(x, 3)",) in case.terms else x  # Few values have exact quantiles.
    u = u * (1e9 if "huge u" in odd else 1e-9 if "tiny u" in odd else 1)
    u = u + 1e6 * u.std() * ("far u" in odd)
    first_id = 2**60 if "huge ids" in odd else 1
    frame = pd.DataFrame(
        {
            "y": _draw_target(case, rng, eta, confounder),
            "y2": 3 - eta + rng.normal(size=n),
            "x": x + 2000 * ("far x" in odd),
            "z": np.exp(0.3 + 0.6 * z),
            "u": u.astype("float32" if "float32 u" in odd and case.kind != "csv" else float),
            "flag": flag,
            "c": np.array(["b", "it's", "a", "é,f", "E"])[c],
            "k": first_id + k,
            "firm": first_id + firm,
            "state": np.char.add("s", (firm % 8).astype(str)),
            "year": 2000 + year,
            "g": np.array(["p", "q", "r"])[rng.choice(3, n, p=[0.5, 0.3, 0.2])],
            "fold": rng.integers(3, size=n),
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=n), "D"),
            "d": d,
            "near": near,
            "far": far,
            "w": weights,
            "years": years,
            "log_years": np.log(years),
        }
    )
    if case.missing:
        for name in ("x", "z", "c", "y", "w"):
            frame[name] = frame[name].mask(rng.random(n) < rng.choice([0, 0.01, 0.08]))
    if "dictionaries" in odd:
        frame["c"] = pd.Categorical(frame["c"], ["E", "a", "b", "it's", "unused", "é,f"])
    return frame.sort_values(case.sorted_by, ignore_index=True) if case.sorted_by else frame


def _skewed(rng, n_levels, n, is_skewed):
    odds = 1 / np.arange(1, n_levels + 1) ** (1.5 if is_skewed else 0.3)
    return rng.choice(n_levels, n, p=odds / odds.sum())


def _draw_target(case, rng, eta, confounder):
    n, odd = len(eta), set(case.oddities)
    events = eta - 2.5 * ("rare events" in odd)
    unit = 1e8 if "huge y" in odd else 1e-8 if "tiny y" in odd else 1
    outliers = np.where(rng.random(n) < 0.01 * ("outliers" in odd), 100, 1)
    mean = np.exp(eta)
    if case.link.startswith("inverse"):
        mean = (1 + 0.3 * np.tanh(eta)) ** (-1 if case.link == "inverse" else -0.5)
    match case.family:
        case "binomial":
            trials = rng.choice([1, 5])
            return rng.binomial(trials, special.expit(events), n) / trials
        case "labels":
            return np.where(rng.random(n) < special.expit(events), "yes", "no")
        case "multinomial":
            utilities = np.c_[np.zeros(n), events, -eta] + rng.gumbel(size=(n, 3))
            return np.array(["no", "yes", "maybe"])[utilities.argmax(axis=1)]
        case "poisson":
            return rng.poisson(np.exp(events)) * outliers
        case "negative_binomial" | "theta":
            return rng.poisson(np.exp(events + 1) * rng.gamma(THETA, 1 / THETA, n)) * outliers
        case "tweedie":
            return unit * rng.gamma(2 * rng.poisson(np.exp(events)), 0.5) * outliers
        case "gamma":
            return unit * rng.gamma(4, mean / 4) * outliers
        case "inverse_gaussian":
            return unit * rng.wald(mean, 8 * mean)
        case "gaussian" if case.link == "log":
            return unit * mean * (1 + 0.2 * rng.normal(size=n))
    y = eta + (0.5 * confounder + rng.normal(size=n)) * outliers
    return unit * (np.round(y) if "rare events" in odd else y)
