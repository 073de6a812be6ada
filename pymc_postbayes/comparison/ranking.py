"""Ranking fits by how well they predict data that they have not seen."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_postbayes._data import Array, Sample
from pymc_postbayes._parallel import check_workers, map_tasks
from pymc_postbayes.comparison.candidate import Candidate, Plan, Scores
from pymc_postbayes.comparison.draws import interval_probability
from pymc_postbayes.comparison.omission import Units
from pymc_postbayes.comparison.reading import check_same_data, read_candidates, shared_units
from pymc_postbayes.comparison.refits import quiet
from pymc_postbayes.comparison.scores import COVERED, CRPS, ELPD

_DRAWS = (64, 4000)
_FOLDS = 10
_MAX_SINGLE_REFITS = 40
_SLOW_FOLD_SHARE = 0.02  # of the units, that a refit by Markov chains leaves out together


def compare(
    fits: Any,
    *,
    model: pm.Model | Mapping[str, pm.Model | None] | None = None,
    test: Mapping[str, Any] | None = None,
    score: str = "crps",
    var_names: str | Sequence[str] | None = None,
    groups: Any = None,
    ci_prob: float | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    random_seed: Any = 0,
) -> pd.DataFrame:
    """Rank fits of the same data by their predictions of rows that they have not seen.

    Every fit predicts through its model's base distribution, or its own predictive if it has no
    model. Without ``test``, each row is left out in turn: by reweighting the draws in the way that
    is right for that kind of posterior, and by refitting where that is unreliable.

    Parameters
    ----------
    fits
        What :func:`sample_all` returns, or a dict of Bayes, generalised, variational and martingale
        results, which may have been read from disk.
    model
        One model, or a dict of them by fit. The ordinary model serves for its generalised fits too.
        By default, those that ``fits`` remembers, or the enclosing one.
    test
        Held-out data, by the name of a ``pm.Data`` or an observed variable. A fit without a model
        reads ``"observed"`` and ``"covariates"``, or the only entry.
    score
        What to rank by: ``"crps"``, or ``"elpd"``, which one outlier can decide.
    var_names
        The observed variables to score; by default all.
    groups
        A label for each row. Groups are left out whole. By default, those of a martingale fit.
    ci_prob
        The probability of the predictive intervals; by default ArviZ's ``stats.ci_prob``.
    cores, executor
        Where the refits run. They do not change the result.
    random_seed
        Seeds the simulations and refits.

    Returns
    -------
    pandas.DataFrame
        Indexed by fit, best first.

        - ``crps``: the mean CRPS of a row (the energy score of a vector); lower is better. It is in
          the data's units, or in each variable's robust sds where there are several.
        - ``elpd``: the summed log predictive density; higher is better. NaN without a density.
        - ``crps_diff``, ``elpd_diff``: the fit's score less the first fit's.
        - ``coverage``: the share of rows inside their predictive intervals.
        - ``*_se``: the standard error of each of those.
        - ``refits``: how often the fit was run again.

    Examples
    --------
    >>> pb.compare(pb.sample_all(model))  # doctest: +SKIP
    """
    if score not in ("crps", "elpd"):
        raise ValueError(f'`score` is {score!r}. Pass "crps" or "elpd".')
    if test is not None and not (isinstance(test, Mapping) and test):
        raise ValueError("`test` must be a dict of held-out data, by pm.Data or observed name.")
    if test is not None and groups is not None:
        raise ValueError(
            "`groups` says what to leave out, and `test` leaves nothing out. Pass one."
        )
    prob, seed = interval_probability(ci_prob), np.random.default_rng(random_seed).integers(2**62)
    check_workers(cores, executor)
    candidates = read_candidates(fits, model, var_names)
    first = next(iter(candidates.values()))
    if score == "elpd" and (lacking := [x for x, c in candidates.items() if not c.has_density]):
        raise ValueError(f'{lacking} cannot give a density, so no elpd. Rank by score="crps".')

    scores: dict[str, Scores] = {}
    refits = dict.fromkeys(candidates, 0)
    if test is None:
        data, units = first.data, shared_units(candidates, groups)
        plan = Plan(draws_for(sum(x.values.size for x in data.values())), prob, int(seed))
        tasks = []
        for name, candidate in candidates.items():
            scores[name] = candidate.reweight(units, plan)
            folds = _deal(scores[name].doubtful, units, candidate, plan)
            tasks += [(name, fold) for fold in folds]
            refits[name] = len(folds)
        job = {name: candidates[name] for name, _ in tasks}, units, plan
        with quiet():
            results = map_tasks(_refit, job, tasks, cores=cores, executor=executor)
        for (name, fold), tables in zip(tasks, results, strict=True):
            for k, table in enumerate(tables):
                scores[name].rows[k][units.rows(k, fold)] = table
        labels = np.concatenate(units.labels)
    else:
        plan = Plan(
            draws_for(max((np.shape(x) or (1,))[0] for x in test.values())), prob, int(seed)
        )
        held_out = {}
        for name, candidate in candidates.items():
            held_out[name], scores[name] = candidate.test(test, plan)
        check_same_data(held_out, "was given different test data from")
        data = next(iter(held_out.values()))
        labels = np.arange(sum(len(x.values) for x in data.values()))
    clustered = len(labels) > labels.max() + 1
    scales = (
        [float(np.mean(first.data[x].spread())) or 1.0 for x in data] if len(data) > 1 else [1.0]
    )
    table = _tabulate(
        scores, candidates, list(data.values()), scales, labels if clustered else None, score
    )
    return table.assign(refits=pd.Series(refits))


def draws_for(cells: int) -> int:
    """How many draws to score with. Many rows need few: a score's error then lies in the rows."""
    return int(np.clip(_DRAWS[1] * (1000 / max(cells, 1)) ** 0.7, *_DRAWS))


def _deal(doubtful: np.ndarray, units: Units, candidate: Candidate, plan: Plan) -> list[np.ndarray]:
    """Deal the doubtful units into folds: one each where that is affordable."""
    if not len(doubtful):
        return []
    if candidate.quick:
        count = len(doubtful) if len(doubtful) <= _MAX_SINGLE_REFITS else _FOLDS
    else:
        count = math.ceil(len(doubtful) / (_SLOW_FOLD_SHARE * units.count))
        count = min(max(count, 2), _FOLDS, len(doubtful))
    shuffled = np.random.default_rng(plan.seed).permutation(doubtful)
    return [np.sort(shuffled[start::count]) for start in range(count)]


def _refit(job: tuple[Mapping[str, Candidate], Units, Plan], task: tuple[str, Any]) -> list[Array]:
    candidates, units, plan = job
    return candidates[task[0]].refit(units, task[1], plan)


def _tabulate(
    scores: Mapping[str, Scores],
    candidates: Mapping[str, Candidate],
    data: Sequence[Sample],
    scales: Sequence[float],
    clusters: np.ndarray | None,
    score: str,
) -> pd.DataFrame:
    weights = np.concatenate([x.weights for x in data])
    present = weights > 0
    weights, size = weights[present], weights.sum()
    clusters = None if clusters is None else np.unique(clusters[present], return_inverse=True)[1]

    def joined(tables: Sequence[Array]) -> Array:
        return np.concatenate([x / [s, 1, 1, 1] for x, s in zip(tables, scales, strict=True)])[
            present
        ]

    rows = {name: joined(x.rows) for name, x in scores.items()}
    with np.errstate(invalid="ignore"):
        totals = {name: weights @ x for name, x in rows.items()}
        optimism = {n: totals[n] - weights @ joined(x.seen) for n, x in scores.items() if x.seen}
        order = sorted(rows, key=lambda n: totals[n][CRPS] if score == "crps" else -totals[n][ELPD])
        best, table = order[0], {}
        for rank, name in enumerate(order):
            own = _variance(rows[name], weights, clusters)
            apart = _variance(rows[name] - rows[best], weights, clusters)
            if name in optimism and best in optimism:
                # Rows left out in turn share their fits. Between near-equal fits that makes most
                # of the variance, which is at least this much, and rows alone do not show it.
                count = max(min(candidates[name].size, candidates[best].size), 1)
                apart += np.nan_to_num(2 * (optimism[name] - optimism[best]) ** 2 / count, posinf=0)
            table[name] = {"rank": rank}
            for label, column, per in (("crps", CRPS, size), ("elpd", ELPD, 1.0)):
                table[name] |= {
                    label: totals[name][column] / per,
                    f"{label}_se": np.sqrt(own[column]) / per,
                    f"{label}_diff": (totals[name] - totals[best])[column] / per,
                    f"{label}_diff_se": np.sqrt(apart[column]) / per,
                }
            table[name]["coverage"] = totals[name][COVERED] / size
            table[name]["coverage_se"] = np.sqrt(own[COVERED]) / size
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("fit")


def _variance(rows: Array, weights: Array, clusters: np.ndarray | None) -> Array:
    """The variance of each column's weighted sum."""
    centred = rows - weights @ rows / weights.sum()
    if clusters is None:
        return weights @ centred**2 * weights.sum() / max(weights.sum() - 1, 1)
    sums = np.column_stack([np.bincount(clusters, weights * column) for column in centred.T])
    return (sums**2).sum(axis=0) * len(sums) / (len(sums) - 1)
