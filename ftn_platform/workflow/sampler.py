"""Optuna's side of a search: the next point to try, given the scores so far."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ftn_platform import storage
from ftn_platform.config import Parameters, Search, sampled, variant_name
from ftn_platform.errors import UserError
from ftn_platform.recipe import resolve
from ftn_platform.workflow.plan import Job, Plan

FORMAT = 1
_DRAWS = 20

log = logging.getLogger(__name__)


class Sampler:
    """Proposes one new variant for each that ends. Proposals are stored, so a resumed sweep makes the same ones."""

    def __init__(self, plan: Plan, search: Search) -> None:
        self._plan, self._search = plan, search
        self._points = {variant_name(name, point): (name, point) for name in search.templates for point in search.first}
        """By variant: its template, and its values."""
        self._scores: dict[str, list[tuple[Parameters, float]]] = defaultdict(list)

    def next_jobs(self, variant: str, report: Mapping[str, Any] | None) -> list[Job]:
        """The jobs to add now that `variant` has ended with this validation `report`, or has failed."""
        template, point = self._points[variant]
        self._scores[template].append((point, report["score"] if report and not report.get("collapsed") else -math.inf))
        tried = [point for own, point in self._points.values() if own == template]
        if len(tried) >= self._search.samples:
            return []
        path = self._plan.root / "searches" / self._plan.key / f"{storage.fingerprint(template)}-{len(tried)}.json"
        if not storage.retrying(path, path.exists):
            if not (proposal := self._propose(self._scores[template], tried)):
                return []
            storage.write_document(path, FORMAT, {"point": proposal})
        point = storage.read_document(path, FORMAT)["point"]
        self._points[name := variant_name(template, point)] = template, point
        try:
            jobs = self._plan.add(name, resolve(sampled(self._search.templates[template], point)))
        except UserError as error:
            log.warning("Variant '%s' is left out. %s", name, error)
            jobs = []
        return jobs or self.next_jobs(name, None)

    def _propose(self, scores: list[tuple[Parameters, float]], tried: list[Parameters]) -> Parameters | None:
        """None if every draw has been tried, as in a small space of choices."""
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        ranges = self._search.ranges
        space: dict[str, optuna.distributions.BaseDistribution] = {}
        for key, own in ranges.items():
            if own.choice:  # By index, as Optuna takes no list as a value.
                space[key] = CategoricalDistribution(range(len(own.choice)))
            elif own.randint:
                space[key] = IntDistribution(own.randint[0], own.randint[1] - 1)
            else:
                space[key] = FloatDistribution(*own.bounds, log=own.loguniform is not None)
        sampler = optuna.samplers.TPESampler(seed=len(tried), n_startup_trials=len(self._search.first))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for point, score in scores:
            values = {key: own.choice.index(point[key]) if own.choice else point[key] for key, own in ranges.items()}
            study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=score))
        for _ in range(_DRAWS):
            values = study.ask(space).params
            point = {
                key: own.choice[values[key]] if own.choice else own.rounded(values[key]) for key, own in ranges.items()
            }
            if point not in tried:
                return point
        return None
