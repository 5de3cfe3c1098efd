"""An admission policy that gives each team its turn, and limits how fast it adds work."""

from componentize_py_types import Err
from rule import Settings, parse_settings, tenant_of
from wit_world import exports
from wit_world.exports.admission import (
    Admitted,
    Decision,
    Decision_Admit,
    Decision_Pass,
    Description,
    Kind,
    Limit,
    Observation,
    OverLimit_Refuse,
)
from wit_world.imports import host

NAME = "team-rates"


class Admission(exports.Admission):
    # Any call may run on any instance, so there must be no other state.
    settings = Settings()

    def describe(self) -> Description:
        return Description(name=NAME)

    def configure(self, settings: str) -> None:
        try:
            # On the class, because componentize-py need not reuse this object.
            Admission.settings = parse_settings(settings)
        except ValueError as error:
            raise Err(str(error)) from error

    def decide(self, seen: Observation) -> Decision:
        if seen.kind in (Kind.QUERY, Kind.LIST):
            return Decision_Pass()

        tenant = tenant_of(team=host.current_header("x-team"), namespace=seen.namespace)
        rate = float(self.settings.rate)
        limit = Limit(rate=rate, burst=rate, cost=1.0, bucket=0)
        terms = Admitted(tenant, limit, OverLimit_Refuse(), priority=None, fairness_key=tenant, fairness_weight=None)
        return Decision_Admit(terms)
