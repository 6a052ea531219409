"""Writes the report's files."""

import base64
import re
from pathlib import Path
from typing import Any

import jinja2

from enndqn.experiments.report.section import Section
from enndqn.storage import files


def write_page(
    folder: Path, title: str, sections: list[Section], notices: list[str], paper: bool
) -> Path:
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True
    )
    shown = [_write_section(folder, section) for section in sections]
    files.write(
        folder / "index.html",
        template.render(title=title, sections=shown, notices=notices, paper=paper),
    )
    return folder / "index.html"


def _write_section(folder: Path, section: Section) -> dict[str, Any]:
    table, png = section.table.reset_index(), b""
    inert = table.map(_as_text).rename(columns=_as_text)
    files.write(folder / f"{section.name}.csv", inert.to_csv(index=False, float_format="%.6g"))
    if section.figure is not None:
        section.figure.savefig(path := folder / f"{section.name}.png", dpi=110)
        png = path.read_bytes()
    headed = table.rename(columns=lambda name: name.replace("_", " "))
    html = headed.to_html(index=False, border=0, na_rep="", float_format=_number, escape=True)
    return vars(section) | {"html": html, "png": base64.b64encode(png).decode()}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a user's name such as =SUM(…) as a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and re.match(r"\s*[=+@]|[\t\r]|\s*-(?![\d.,() -]*$)", cell)
        else cell
    )
