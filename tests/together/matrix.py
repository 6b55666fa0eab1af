"""A case's rows and its dense design matrix, made with pandas as a user would by hand."""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from tests.together.drawing import CLASS_WEIGHTS, HALF_LIFE_DAYS

COLUMN_OF = {
    "x": ["x", "bs(x, df=5)", "ns(x, df=3)", "poly(x, 2)", "scale(x)", "center(x)", "qcut(x, 3)"],
    "z": ["z", "log(z)", "cut(z, [1, 2])", "bs(z, knots=[1.5], degree=2)", "I(z > 1)", "I(2 * z)"],
    "c": ["c", "I(c == 'b')"],
}
"""The factors that are made of each column that may have gaps."""


@dataclass(frozen=True)
class Table:
    """The rows that a fit uses, and their terms. All have the index of the case's frame."""

    rows: pd.DataFrame
    terms: pd.DataFrame
    weight: pd.Series
    offset: pd.Series

    def __len__(self):
        return len(self.rows)

    def where(self, mask):
        return Table(*(part[np.asarray(mask)] for part in vars(self).values()))

    def in_order(self, names):
        return replace(self, terms=self.terms[names])

    def codes(self, name):
        """Each row's level of a column, or of a combination such as "a:b"."""
        return self.rows.groupby(name.split(":")).ngroup().to_numpy()


def usable_rows(case, frame):
    """The rows to fit, with their gaps, and how many were dropped for one."""
    needed = ["y", "w"] if case.weights else ["y"]
    needed += _features_with_gaps(case) if case.missing == "drop" else []
    weighs = frame["w"] != 0 if case.weights else np.ones(len(frame), bool)
    is_whole = frame[needed].notna().all(axis=1)
    return frame[is_whole & weighs].astype({"c": object, "u": float}), (~is_whole).sum()


def _features_with_gaps(case):
    factors = {factor for term in case.terms for factor in term}
    return [column for column, made in COLUMN_OF.items() if factors & set(made)]


def build_table(case, rows, knots):
    """`knots` are those of each column's spline, which may be approximate quantiles."""
    weight = rows["w"] if case.weights else pd.Series(1.0, rows.index)
    weight = 1 / (1 + weight) * weight if case.weights == "expression" else weight
    counts = weight if case.weights == "frequency" else pd.Series(1.0, rows.index)
    if case.half_life:
        weight = weight * 0.5 ** ((rows["date"].max() - rows["date"]).dt.days / HALF_LIFE_DAYS)

    filled, indicators = rows.fillna({"c": "(missing)"}), {}
    for name in _features_with_gaps(case):
        if name != "c" and (gaps := rows[name].isna()).any():
            filled.loc[gaps, name] = np.average(rows[name][~gaps], weights=weight[~gaps])
            indicators[f"missing({name})"] = gaps
    if case.class_weight == "given":
        weight = weight * rows["y"].map(CLASS_WEIGHTS).fillna(1.0)
    if case.class_weight == "balanced":
        weight = weight / weight.groupby(rows["y"]).transform("sum") * weight.sum()
        weight = weight / rows["y"].nunique()

    columns = {} if case.no_intercept or case.absorb else {"Intercept": 1.0}
    has_constant = not case.no_intercept
    for term in case.terms:
        factors = []
        for text in term:
            made = _factor(text, filled, rows, counts, knots)
            if isinstance(made, pd.Series):
                # Each interaction is drawn with its main effects, which stand for its references.
                has_reference = not (case.alpha or case.folds or case.max_l1) and has_constant
                made = _indicators(case, text, made, counts, weight, has_reference)
                has_constant = True
            factors.append(made.items())
        for parts in product(*factors):
            names, values = zip(*parts, strict=True)
            columns[":".join(names)] = np.prod(values, axis=0)
    columns |= indicators | ({"d": rows["d"]} if case.instruments else {})
    offset = rows["log_years"] if case.offset else pd.Series(0.0, rows.index)
    return Table(filled, pd.DataFrame(columns, rows.index, dtype=float), weight, offset)


def _factor(text, filled, observed, counts, knots):
    """Named columns of numbers, or a Series of categories. Transforms learn from observed x."""
    x, z = filled["x"], filled["z"]
    seen = observed["x"].dropna()
    seen = np.repeat(seen.to_numpy(), counts[seen.index].astype(int))
    match text:
        case "bs(x, df=5)":
            return _numbered(text, _b_splines(knots["x"], 3)(x))
        case "bs(z, knots=[1.5], degree=2)":
            return _numbered(text, _b_splines([z.min(), 1.5, z.max()], 2)(z))
        case "ns(x, df=3)":  # As in R: the combinations that are straight at both ends.
            cubic = _b_splines(knots["x"], 3)
            bends = cubic([x.min(), x.max()], nu=2)
            return _numbered(text, cubic(x) @ np.linalg.qr(bends.T, "complete").Q[:, 2:])
        case "poly(x, 2)":
            root = np.linalg.qr(np.vander(seen - seen.mean(), 3, True), "r")
            root *= np.sign(root.diagonal())[:, None]
            basis = np.vander(x - seen.mean(), 3, True) @ np.linalg.inv(root)
            return _numbered(text, basis[:, 1:])
        case "scale(x)":
            return {text: (x - seen.mean()) / seen.std(ddof=1)}
        case "center(x)":
            return {text: x - seen.mean()}
        case "qcut(x, 3)":
            return _bands(x, np.unique(np.quantile(seen, [1 / 3, 2 / 3])))
        case "cut(z, [1, 2])":
            return _bands(z, [1, 2])
        case "c":
            return filled["c"].astype("category")
        case "C(k)" | "C(firm)":
            return filled[text[2:-1]].astype("category")
        case "C(year // 2)":
            return (filled["year"] // 2).astype("category")
    computed = {"log(z)": np.log(z), "I(z > 1)": z > 1, "I(2 * z)": 2 * z}
    computed["I(c == 'b')"] = filled["c"] == "b"
    return {text: computed[text] if text in computed else filled[text]}


def _numbered(text, basis):
    return {f"{text}[{i}]": column for i, column in enumerate(basis.T, 1)}


def _b_splines(knots, degree):
    padded = np.pad(np.array(knots, float), degree, "edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)


def _bands(x, breaks):
    ends = [-np.inf, *breaks, np.inf]
    spelt = [f"{float(f'{end:.6g}'):.15g}" for end in ends]
    labels = [f"({low}, {high}]".replace("inf]", "inf)") for low, high in pairwise(spelt)]
    return pd.cut(x, ends, labels=labels)


def _indicators(case, text, column, counts, weight, has_reference):
    levels = list(column.cat.remove_unused_categories().cat.categories)
    column = column.astype(object)
    if case.min_count:
        column = column.mask(counts.groupby(column).transform("sum") < case.min_count, "(other)")
    last = ["(missing)", "(other)"]
    levels = [level for level in levels if level not in last] + last
    totals = weight.groupby(column, sort=False).sum()
    levels = [level for level in levels if level in totals.index]
    if has_reference:
        heaviest = [level for level in levels if np.isclose(totals[level], totals.max(), 1e-12, 0)]
        levels.remove((heaviest if case.reference else levels)[0])
    name = text[2:-1] if text in ("C(k)", "C(firm)") else text
    return {f"{name}[{level}]": column == level for level in levels}
