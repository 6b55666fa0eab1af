"""Another program's scorer, written from the formats page. It must not import glr_dask.

    python outside_scorer.py ROWS.json MODEL.json...

prints, for each model, a list for each row with the mean of each output.
"""

import base64
import json
import math
import re
import struct
import sys
import zlib
from operator import mul


def b_spline(t, i, degree, x, slopes=0):
    """Cox and de Boor's recursion, or a derivative of it. The last interval is closed."""
    if degree == 0:
        return float(not slopes and (t[i] <= x < t[i + 1] or t[i] < x == t[i + 1] == t[-1]))
    value = 0.0
    for j, sign in ((i, 1), (i + 1, -1)):
        if (width := t[j + degree] - t[j]) > 0:
            factor = sign * degree if slopes else x - t[j] if sign > 0 else t[j + degree] - x
            value += factor / width * b_spline(t, j, degree - 1, x, max(slopes - 1, 0))
    return value


def bs(x, knots, boundary, degree=3, df=None, slopes=0):
    t = [boundary[0]] * (degree + 1) + knots + [boundary[1]] * (degree + 1)
    end = min(max(x, boundary[0]), boundary[1])
    return [
        b_spline(t, i, degree, end, slopes) + (x - end) * b_spline(t, i, degree, end, slopes + 1)
        for i in range(1, len(t) - degree - 1)
    ]


def ns(x, knots, boundary, df=None):
    """Two Householder reflections, from the second derivatives at the boundary."""
    vectors = [*(bs(end, knots, boundary, slopes=2) for end in boundary), bs(x, knots, boundary)]
    while len(vectors) > 1:
        v, *vectors = vectors
        v[0] += math.copysign(math.hypot(*v), v[0])
        shares = [2 * sum(map(mul, v, each)) / sum(map(mul, v, v)) for each in vectors]
        vectors = [
            [a - share * b for a, b in zip(each, v, strict=True)][1:]
            for share, each in zip(shares, vectors, strict=True)
        ]
    return vectors[0]


def poly(x, degree, a, b):
    p = [0.0, 1 / b[0]]
    for k in range(degree):
        p.append(((x - a[k]) * p[-1] - b[k] * p[-2]) / b[k + 1])
    return p[2:]


def cut(x, breaks, q=None):
    """The band's position, marked as such."""
    return ("band", sum(x > end for end in breaks))


FUNCTIONS = {"I": float, "C": float, "abs": abs, "minimum": min, "maximum": max}
FUNCTIONS |= {name: getattr(math, name) for name in ("log", "log1p", "exp", "sqrt", "floor")}
FUNCTIONS |= {"bs": bs, "ns": ns, "poly": poly, "cut": cut, "qcut": cut}
FUNCTIONS |= {"center": lambda x, mean: x - mean, "scale": lambda x, mean, std: (x - mean) / std}
MEANS = {
    "identity": lambda eta: eta,
    "log": math.exp,
    "logit": lambda eta: 1 / (1 + math.exp(-eta)),
    "probit": lambda eta: math.erfc(-eta / math.sqrt(2)) / 2,
    "cloglog": lambda eta: -math.expm1(-math.exp(eta)),
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
}


def flat(array):
    if array["type"] == "tuples":
        return list(zip(*array["columns"], strict=True))
    if "values" in array:
        return [float(v) if array["type"] == "float64" else v for v in array["values"]]
    planes = zlib.decompress(base64.b64decode(array["packed"]))
    count, code = len(planes) // 8, {"float64": "<d", "int64": "<q"}[array["type"]]
    return [struct.unpack(code, planes[i::count])[0] for i in range(count)]


def number_or_text(level):
    try:
        return float(level)
    except ValueError:
        return level


def places_of(levels):
    places = {number_or_text(level): i for i, level in enumerate(flat(levels))}
    lows = {i: re.match(r"\((\S+), ", str(level)) for level, i in places.items()}
    bands = sorted((float(low[1]), i) for i, low in lows.items() if low)
    return places | {("band", band): i for band, (_, i) in enumerate(bands)}


class Scorer:
    def __init__(self, content):
        self.content, self.design = content, content["design"]
        self.levels = {each["name"]: places_of(each["levels"]) for each in content["categoricals"]}
        self.terms = [(term, flat(term["coefficients"])) for term in content["terms"]]

    def value(self, name, row):
        transforms, filled = self.content["transforms"], dict(row)
        filled |= {name: mean for name, mean in self.design["fills"].items() if row[name] is None}
        key, _, column = name.removesuffix("]").rpartition("[")
        if key in transforms:
            return self.value(key, row)[int(column) - 1]
        if name not in transforms:
            return filled[name]
        text = re.sub(r"missing\((\w+)\)", r"(raw['\1'] is None)", transforms[name]["text"])
        text = re.sub("`(.*?)`", lambda match: f"row[{match[1]!r}]", text.replace("np.", ""))
        return eval(text, FUNCTIONS | filled | {"row": filled, "raw": row})

    def place(self, name, places, row):
        value = self.value(name, row)
        level = "(missing)" if value is None else value
        level = level if isinstance(level, tuple) else number_or_text(level)
        return places["(other)" if level not in places and name in self.design["pooled"] else level]

    def effect(self, effect, row, output):
        cell, cells = 0, effect["levels"]["cells"]
        for name, levels in zip(effect["columns"], effect["levels"]["levels"], strict=True):
            cell = cell * levels["shape"][0] + self.place(name, places_of(levels), row)
        place = cell if cells is None else flat(cells).index(cell)
        return flat(effect["deviations"])[output * effect["deviations"]["shape"][1] + place]

    def predictor(self, row, output, centres):
        eta = sum(self.effect(effect, row, output) for effect in self.content["effects"])
        for term, coefficients in self.terms:
            place = output
            for name, size in zip(
                term["categoricals"], term["coefficients"]["shape"][1:], strict=True
            ):
                place = place * size + self.place(name, self.levels[name], row)
            factors = [self.value(name, row) - centres[name] for name in term["variables"]]
            eta += coefficients[place] * math.prod(factors)
        names, weights = (
            self.content["sparse"]["names"],
            flat(self.content["sparse"]["coefficients"]),
        )
        eta += sum(row[name] * weights[output * len(names) + j] for j, name in enumerate(names))
        offset = self.content["roles"]["offset"]
        return eta + (0 if offset is None else self.value(offset, row))

    def means(self, row):
        content, groups = self.content, self.content["groups"]
        centres = {each["name"]: each["centre"] for each in content["variables"]}
        outputs = range(content["terms"][0]["coefficients"]["shape"][0])
        if groups is not None:
            key = tuple(row[name] for name in content["roles"]["by"])
            group = flat(groups["keys"]).index(key if len(key) > 1 else key[0])
            own = flat(groups["centres"])[group * len(centres) :]
            outputs, centres = [group], dict(zip(centres, own, strict=False))
        etas = [self.predictor(row, output, centres) for output in outputs]
        if content["link"] == "softmax":
            return [math.exp(eta) / sum(map(math.exp, etas)) for eta in etas]
        return list(map(MEANS[content["link"]], etas))


def read(path):
    with open(path, encoding="utf-8") as file:
        return json.load(file)


if __name__ == "__main__":
    rows, *models = map(read, sys.argv[1:])
    json.dump([list(map(Scorer(model["content"]).means, rows)) for model in models], sys.stdout)
