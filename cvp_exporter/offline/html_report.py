"""An evaluation as one HTML page that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from cvp_exporter.offline import plots, tables, verdict
from cvp_exporter.offline.evaluation import Report


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("cvp_exporter.offline"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("evaluation.html").render(
        warnings=verdict.warnings(report),
        verdict=verdict.verdict(report),
        scope=verdict.scope(report),
        baselines=tables.BASELINES,
        plots=plots.summary_plots(report),
        tables=tables.tables(report),
        samples=[plots.sample_plot(sample) for sample in report.samples],
    )
