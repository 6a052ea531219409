"""A report's page, pictures and tables."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2

from enndqn.experiments.report.section import Section


def render(
    title: str, sections: list[Section], notices: list[str], paper: bool
) -> dict[str, bytes]:
    """Each file's content, by its name."""
    contents, shown = {}, []
    for section in sections:
        table, picture = section.table.reset_index(), io.BytesIO()
        inert = table.map(_as_text).rename(columns=_as_text)
        contents[f"{section.name}.csv"] = inert.to_csv(index=False, float_format="%.6g").encode()
        if section.figure is not None:
            section.figure.savefig(picture, format="png", dpi=110)
            contents[f"{section.name}.png"] = picture.getvalue()
        headed = table.rename(columns=lambda name: name.replace("_", " "))
        html = headed.to_html(index=False, border=0, na_rep="", float_format=_number, escape=True)
        png = base64.b64encode(picture.getvalue()).decode()
        shown.append(vars(section) | {"html": html, "png": png})
    text = Path(__file__).with_name("page.html").read_text("utf-8")
    page = jinja2.Template(text, autoescape=True)
    html = page.render(title=title, sections=shown, notices=notices, paper=paper)
    return contents | {"index.html": html.encode()}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a user's name such as =SUM(…) as a formula."""
    return (
        f"'{cell}"
        if isinstance(cell, str) and re.match(r"\s*[=+@]|[\t\r]|\s*-(?![\d.,() -]*$)", cell)
        else cell
    )
