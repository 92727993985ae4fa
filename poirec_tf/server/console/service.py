"""The page of the service's health, traffic, versions, visit rates and experiments, and its rollback form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from poirec_tf.errors import PoirecError, UnavailableError
from poirec_tf.evaluation.experiments import analyze_experiments
from poirec_tf.registry.metadata import ExportMetadata, get_headline_part, try_read_metadata
from poirec_tf.registry.versions import ROLLED_BACK_SUFFIX, list_versions, lock_export_directory
from poirec_tf.server.console.rendering import Page, format_utc
from poirec_tf.server.console.traffic import summarize_traffic
from poirec_tf.server.export_updater import UpdateStatus
from poirec_tf.server.monitoring import Metrics
from poirec_tf.server.operations import AppOperations
from poirec_tf.storage.store import Store

# The routes of operators and monitors, and "none" for unknown paths.
_NON_APP_ROUTES = ("page", "health", "prometheus", "openapi", "none")


class VersionSummary(NamedTuple):
    """A row of the table of versions. `metadata` is None if it is unreadable, and `metrics` is by evaluation task."""

    number: int
    is_rolled_back: bool
    metadata: ExportMetadata | None
    metrics: Mapping[str, Any]


@dataclass(frozen=True)
class ServicePages:
    """Builds the page under "Service", and applies its form."""

    operations: AppOperations
    store: Store
    metrics: Metrics
    export_directory: Path
    get_update_status: Callable[[], UpdateStatus]
    update_interval_seconds: float

    def build_status_page(self, parameters: QueryParams) -> Page:
        """Return the page. It needs no model."""
        try:
            health = self.operations.check_health()
        except UnavailableError as error:
            health = {"status": "unavailable", "problems": [str(error)]}
        traffic = summarize_traffic(self.metrics.render_text().decode())
        active_numbers = list(list_versions(self.export_directory))
        context = {
            "health": health,
            "update": self.get_update_status(),
            "update_interval_seconds": self.update_interval_seconds,
            "traffic": {route: counts for route, counts in traffic.items() if route not in _NON_APP_ROUTES},
            "versions": self._summarize_versions(),
            "rollback_number": active_numbers[-1] if len(active_numbers) > 1 else None,
            "was_rolled_back": "rolled_back" in parameters,
            "visit_rates": self._build_visit_rate_series(),
            "experiments": analyze_experiments(self.store.impressions.read_user_outcomes()),
        }
        return Page("service.html", context)

    def apply_rollback(self, form: Mapping[str, str]) -> str:
        """Withdraw `form["version"]`, and return the page's URL.

        Raises:
          PoirecError: It is not the newest version, as when the form is submitted twice, or it is the only one.
        """
        from poirec_tf.registry.rollback import roll_back_version  # Imports TensorFlow.

        with lock_export_directory(self.export_directory):
            numbers = list(list_versions(self.export_directory))
            if len(numbers) < 2 or form.get("version") != str(numbers[-1]):
                raise PoirecError("The versions have changed since the page was loaded. Nothing was rolled back.")
            roll_back_version(self.export_directory)
        return "/console/service?rolled_back=1"

    def _summarize_versions(self) -> list[VersionSummary]:
        summaries = []
        for suffix in ("", ROLLED_BACK_SUFFIX):
            for number, path in list_versions(self.export_directory, suffix).items():
                metadata = try_read_metadata(path)
                metrics = metadata.metrics if metadata else {}
                part = get_headline_part(metrics)
                summaries.append(VersionSummary(number, bool(suffix), metadata, metrics[part] if part else {}))
        return sorted(summaries, key=lambda summary: -summary.number)

    def _build_visit_rate_series(self) -> list[dict[str, Any]]:
        """Return a chart series for each list type: the daily percentage of lists that led to a visit, and totals."""
        daily_rates = self.store.impressions.read_daily_rates()
        series = []
        for list_name in sorted({rate.list_name for rate in daily_rates}):
            days = [rate for rate in daily_rates if rate.list_name == list_name]
            list_count = sum(day.lists for day in days)
            series.append(
                {
                    "name": list_name,
                    "x": [format_utc(day.day).split()[0] for day in days],
                    "y": [round(100 * day.visited_lists / day.lists, 2) for day in days],
                    "list_count": list_count,
                    "visit_rate": sum(day.visited_lists for day in days) / list_count,
                    "click_rate": sum(day.clicked_lists for day in days) / list_count,
                }
            )
        return series
