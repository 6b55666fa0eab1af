"""Another program's scorer, written from the formats page. It must not import glr_dask.

    python outside_scorer.py ROWS.json MODEL.json...

prints, for each model, a list for each row with the mean of each output; NaN where there is none.
"""

import base64
import json
import math
import re
import struct
import sys
import zlib

FUNCTIONS = {"I": float, "square": lambda x: x * x, "abs": abs, "minimum": min, "maximum": max}
FUNCTIONS |= {name: getattr(math, name) for name in ("log", "log1p", "exp", "sqrt", "floor")}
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


class Scorer:
    def __init__(self, content):
        self.content = content
        self.levels = {
            each["name"]: {level: i for i, level in enumerate(flat(each["levels"]))}
            for each in content["categoricals"]
        }
        self.terms = [(term, flat(term["coefficients"])) for term in content["terms"]]

    def value(self, name, row):
        if name not in self.content["transforms"]:
            return row[name]
        text = re.sub(
            "`(.*?)`", lambda m: f"row[{m[1]!r}]", self.content["transforms"][name]["text"]
        )
        return eval(text.replace("np.", ""), FUNCTIONS | row | {"row": row})

    def predictor(self, row, output, centres):
        eta = 0.0
        for term, coefficients in self.terms:
            place = output
            for name in term["categoricals"]:
                place = place * len(self.levels[name]) + self.levels[name][self.value(name, row)]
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
