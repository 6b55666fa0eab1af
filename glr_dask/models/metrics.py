"""How well a model predicts: sums that one pass can gather."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from glr_dask.errors import DataError
from glr_dask.execution.summing import total
from glr_dask.matrix.block import DesignBlock
from glr_dask.matrix.layout import WorkingShape
from glr_dask.models.prediction import Predictor, likeliest
from glr_dask.sources.source import RawChunk
from glr_dask.summaries.derivatives import response
from glr_dask.summaries.moments import Moments
from glr_dask.summaries.sketch import Sketch


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows that have a prediction. `y`, `eta` and `mean` are (outputs, rows)."""

    block: DesignBlock
    y: np.ndarray
    eta: np.ndarray
    mean: np.ndarray

    @property
    def weight(self) -> np.ndarray:
        return self.block.weighted(np.ones(self.block.n_rows))


def scored(predictor: Predictor, chunks: Iterable[RawChunk]) -> Iterator[Scored]:
    model = predictor.model
    for chunk in chunks:
        eta, encoded = predictor.linear(chunk)
        block = encoded.block
        if np.isnan(eta[0]).any():
            known = np.flatnonzero(~np.isnan(eta[0]))
            block, eta = block.take(known), eta[:, known]
        if block.n_rows:
            y = (
                np.array(block.targets)
                if block.targets
                else response(block, model.family, model.classes, 0)
            )
            yield Scored(block, y, eta, predictor.mean_of(eta))


def metric_sums(predictor: Predictor, chunks: Iterable[RawChunk], with_auc: bool) -> Any:
    return total(_sums(predictor, rows, with_auc) for rows in scored(predictor, chunks))


def _sums(predictor: Predictor, rows: Scored, with_auc: bool) -> dict[str, Any]:
    model, block, y, weight = predictor.model, rows.block, rows.y, rows.weight
    with np.errstate(all="ignore"):
        loss = model.family.row_loss(model.family.response(y), rows.eta).loss
    sums: dict[str, Any] = {"n_rows": block.n_rows, "weight": weight.sum()}
    if block.label is None:
        errors, shape = y - rows.mean, WorkingShape(tuple(map(str, range(len(y)))))
        sums["spread"] = Moments.of(DesignBlock(block.n_rows, (y,), weight=block.weight), shape)
        sums |= {"squares": errors**2 @ weight, "absolute": np.abs(errors) @ weight}
        if model.family.gives_probabilities:
            entropy = -(xlogy(y, y) + xlogy(1 - y, 1 - y))
            hits = np.where(rows.mean > 0.5, y, 1 - y)
            sums |= {"hits": hits[0] @ weight, "log_loss": (loss + entropy)[0] @ weight}
    else:
        assert model.classes is not None
        truth = block.label.codes_in(model.classes)
        loss[:, truth < 0] = np.inf  # The model gives no chance to a label that it never saw.
        sums["known_labels"] = int((truth >= 0).sum())
        sums |= {"hits": (likeliest(rows.eta) == truth) @ weight, "log_loss": loss[0] @ weight}
    if with_auc and model.family.gives_probabilities:
        ranks = rows.eta if len(y) == 1 else rows.mean
        sums["ranks"] = [
            [Sketch.of(rank[side > 0], (side * weight)[side > 0]) for side in (own, 1 - own)]
            for rank, own in zip(ranks, y, strict=True)
        ]
    return sums | {"deviance": 2 * (loss @ weight).sum()}


def metrics(sums: dict[str, Any] | None) -> dict[str, float]:
    """Several targets, or the classes' one-against-the-rest AUCs, are averaged."""
    if sums is None:
        raise DataError(
            "There are no rows to score. Check the path, the filter and missing values."
        )
    if sums.get("known_labels") == 0:
        raise DataError("No label to score is one of the model's classes. Check the target column.")
    weight, found = sums["weight"], {"deviance": sums["deviance"]}
    if "spread" in sums:
        spread, squares = sums["spread"].margins().squares[1:], sums["squares"]
        unexplained = np.divide(squares, spread, out=(squares > 0) * 1.0, where=spread > 0)
        found["rmse"] = np.sqrt(squares / weight).mean()
        found["mae"] = sums["absolute"].mean() / weight
        found["r2"] = 1 - unexplained.mean()
    if "hits" in sums:
        found |= {"accuracy": sums["hits"] / weight, "log_loss": sums["log_loss"] / weight}
    if "ranks" in sums:
        areas = np.array([own.chance_above(rest) for own, rest in sums["ranks"]])
        found["auc"] = np.nan if np.isnan(areas).all() else np.nanmean(areas)
    return {"n_rows": sums["n_rows"], **{name: float(value) for name, value in found.items()}}
