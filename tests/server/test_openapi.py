"""Schemathesis holds the application to its OpenAPI document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.server.support import AUTHORIZATION

pytestmark = pytest.mark.slow

# Parts of the error messages of the rules that JSON Schema can't express.
INEXPRESSIBLE_RULES = (
    # These depend on the model or the store.
    "The model has no category",
    "`include` names places that are unknown",
    "`radius_km` needs a position",
    "A plan needs a time and a start",
    "`latitude` and `longitude` are required, unless",
    "`poi_id` must not contain a control character",  # In a path, and only for a new place.
    # These depend on a parser or the clock.
    "`at` must be `now` or a time",
    "`timestamp` must be",
    "`opening_hours`: must be",
    "`price`: must be",
    # These relate two values, or concern their encoding.
    "A plan needs exactly one of `hours` and `stops`",
    "SOUTH <= NORTH",
    "users; got",  # The distinct users of a batch of locations.
    "(0, 0)",
    "appear to be swapped",
    "bytes in UTF-8",
    "may have been rounded",  # A schema can't tell 1e18 from the same integer.
)


def check_positive_data_acceptance(context, response, case):
    """Require that input which fits the schema is rejected only by one of `INEXPRESSIBLE_RULES`."""
    if response.status_code != 400 or not any(rule in response.json()["error"] for rule in INEXPRESSIBLE_RULES):
        checks.positive_data_acceptance(context, response, case)


CHECKS = [
    check_positive_data_acceptance,
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
    checks.ignored_auth,
]


SETTINGS = settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
# These operations have no parameter to make invalid.
PARAMETERLESS_PATHS = ("/healthz", "/metrics")


def check_operation(operation, mode):
    @SETTINGS
    @given(operation.as_strategy(generation_mode=mode))
    def check_case(case):
        case.call_and_validate(headers=AUTHORIZATION, checks=CHECKS)

    check_case()


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_responses_conform_to_the_document(client, mode, subtests):
    schema = schemathesis.openapi.from_dict(client.app.openapi())
    schema.app = client.app
    for result in schema.get_all_operations():
        operation = result.ok()
        if mode.is_positive or operation.path not in PARAMETERLESS_PATHS:
            with subtests.test(operation.label):
                check_operation(operation, mode)
