"""The kinds of panel that the dashboards are made of. Each takes a unit, a description and an empty state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as enums
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.queries import series

SOURCE = enums.DataSourceRef("prometheus", "${datasource}")
CLOCK = "dthms"  # 89 seconds read 00:01:29
DOLLARS = "currencyUSD"
NO_TURN, NO_DATA, NO_EXPORTER = "No turn is running", "Nothing in this time range", "No exporter is reporting"

Queries = Mapping[str, str]  # by legend


@dataclass(frozen=True)
class Label:
    """A table's column of names."""

    name: str
    width: int = 130


@dataclass(frozen=True)
class Figure:
    """A table's column of numbers."""

    heading: str
    query: str
    unit: str
    empty: str = "–"
    width: int = 100


def _panel(
    panel: Any, title: str, about: str, unit: str, empty: str, queries: Queries, *, width: int, height: int, rows=False
) -> Any:
    panel.title(title).description(about).unit(unit).no_value(empty).datasource(SOURCE).span(width).height(height)
    for ref, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().datasource(SOURCE).ref_id(ref).expr(expression).legend_format(legend)
        if isinstance(panel, timeseries.Panel):
            query.range().exemplar("_bucket" in expression)
        else:
            query.instant()
        panel.with_target(query.format(PromQueryFormat.TABLE) if rows else query)
    return panel


def _colours(base: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(None, base), *(model.Threshold(*step) for step in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def number(title: str, about: str, unit: str, empty: str, query: str, *, warn: bool = False, width: int = 4) -> Any:
    """With `warn`, anything from 1 up is orange."""
    panel = stat.Panel().reduce_options(_latest()).graph_mode(enums.BigValueGraphMode.NONE)
    panel.thresholds(_colours("text", *[(1, "orange")] * warn))
    return _panel(panel, title, about, unit, empty, {title: query}, width=width, height=4)


def name(title: str, about: str, empty: str, query: str, *, label: str) -> Any:
    """The label is the panel's value. A panel that shows its series' names stays blank when there are none."""
    panel = stat.Panel().reduce_options(_latest().values(True).fields(f"/^{label}$/")).thresholds(_colours("text"))
    panel.text_mode(enums.BigValueTextMode.VALUE).graph_mode(enums.BigValueGraphMode.NONE)
    return _panel(panel, title, about, "string", empty, {title: query}, width=6, height=4, rows=True)


def bars(title: str, about: str, unit: str, empty: str, query: str) -> Any:
    """One for each turn."""
    panel = bargauge.Panel().reduce_options(_latest()).orientation(enums.VizOrientation.HORIZONTAL)
    panel.display_mode(enums.BarGaugeDisplayMode.BASIC).min(0).thresholds(_colours("blue"))
    panel.display_name("${__field.labels.workspace} ${__field.labels.session}")  # also when there is only one bar
    if unit == "percentunit":
        panel.max(1).decimals(0)
    return _panel(panel, title, about, unit, empty, {"{{workspace}} {{session}}": query}, width=12, height=10)


def lines(
    title: str, about: str, unit: str, empty: str, queries: Queries, *, target: float | None = None, width: int = 8
) -> Any:
    legend = common.VizLegendOptions().show_legend(True).display_mode(enums.LegendDisplayMode.LIST)
    panel = timeseries.Panel().legend(legend.placement(enums.LegendPlacement.BOTTOM))
    if target is not None:
        panel.min(0).max(1).thresholds(_colours("transparent", (target, "text")))
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(enums.GraphThresholdsStyleMode.DASHED))
    return _panel(panel, title, about, unit, empty, queries, width=width, height=8)


def listing(
    title: str,
    about: str,
    empty: str,
    columns: Sequence[Label | Figure],
    *,
    labels_from: str,
    sort_by: str,
    descending: bool = False,
    height: int = 8,
) -> Any:
    """One row for each series of `labels_from`, with the columns in the given order."""
    figures = [column for column in columns if isinstance(column, Figure)]
    queries = {"": labels_from} | {figure.heading: figure.query for figure in figures}
    # A numeric unit would also apply to names that look like numbers, such as a workspace called 2026.
    panel = _panel(table.Panel(), title, about, "string", empty, queries, width=24, height=height, rows=True)
    headings = {}
    for column in columns:
        if isinstance(column, Figure):
            field, heading = f"Value #{ascii_uppercase[figures.index(column) + 1]}", column.heading
            settings = {"unit": column.unit, "noValue": column.empty, "custom.width": column.width}
        else:
            field, heading = column.name, column.name.replace("_", " ").capitalize()
            settings = {"noValue": "–", "custom.minWidth": column.width}
        headings[field] = heading
        panel.override_by_name(heading, [model.DynamicConfigValue(*setting) for setting in settings.items()])
    layout = {
        "excludeByName": {"Time": True, "Value #A": True},
        "indexByName": {field: index for index, field in enumerate(headings)},
        "renameByName": headings,
    }
    order = {"sort": [{"field": sort_by, "desc": descending}]}
    for kind, options in ("merge", {}), ("organize", layout), ("sortBy", order):
        panel.with_transformation(model.DataTransformerConfig(kind, options=options))
    return panel


def board(uid: str, title: str, panels: list[Any], *, since: str = "now-15m", refresh: str = "5s") -> Any:
    def choice(label: str, selector: str) -> dashboard.QueryVariable:
        variable = dashboard.QueryVariable(label).label(label.title()).datasource(SOURCE)
        variable.query(f"label_values({selector}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        variable.multi(True).include_all(True).all_value(".*")
        return variable.current(model.VariableOption(True, "All", "$__all"))

    built = dashboard.Dashboard(title).uid(f"cvp-{uid}").tags(["cvp-exporter"]).refresh(refresh).time(since, "now")
    built.tooltip(model.DashboardCursorSync.CROSSHAIR)
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    built.with_variable(choice("job", "cvp_build_info"))
    built.with_variable(choice("instance", 'cvp_build_info{job=~"$job"}'))
    built.with_variable(choice("agent", series("cvp_agent_turns_total")))
    built.with_variable(choice("workspace", series("cvp_agent_turns_total", 'agent=~"$agent"')))
    link = dashboard.DashboardLink("Dashboards").type(model.DashboardLinkType.DASHBOARDS).tags(["cvp-exporter"])
    built.link(link.include_vars(True).keep_time(True).placement(None))  # the SDK's default hides them in a menu
    for number, panel in enumerate(panels, 1):
        built.with_panel(_noting_filters(panel).id(number))
    return built


def _noting_filters(panel: Any) -> Any:
    """Not every series has an agent or a workspace, and a viewer who has chosen one should know."""
    made = panel.build()
    ignored = [name for name in ("agent", "workspace") if any(f"${name}" not in each.expr for each in made.targets)]
    return panel.description(f"{made.description} Not narrowed by {' or '.join(ignored)}.") if ignored else panel
