"""The HTML report: one file with embedded plots and no script."""

import base64
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from offline.evaluation.reports import tables
from offline.evaluation.reports.plots import build_plot_sections
from offline.evaluation.reports.sections import Section
from offline.evaluation.results import EvaluationResults


def write_page(results: EvaluationResults, path: Path) -> None:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    path.write_text(
        template.render(data=results.data, sections=_build_sections(results), encode_data_uri=_encode_data_uri),
        encoding="utf-8",
    )


def _build_sections(results: EvaluationResults) -> list[Section]:
    sections = []
    if travel := results.travel:
        sections.append(tables.build_overview_section(travel))
        sections += [plot for task in travel.sizes for plot in build_plot_sections(travel, task)]
        sections += [
            tables.build_detail_section(travel, task, group) for task, sizes in travel.sizes.items() for group in sizes
        ]
        sections += tables.build_settings_sections(travel)
    return sections + tables.build_hotel_sections(results)


def _encode_data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
