"""The report as one HTML page that needs no other file."""

import base64
import math
from collections import Counter
from pathlib import Path

import jinja2

from drqv2.analysis.estimates import Estimate
from drqv2.analysis.published import CREDIT
from drqv2.analysis.study import Study
from drqv2.analysis.tables import Row
from drqv2.analysis.verdict import Outcome


def render_page(study: Study, tables: dict[str, list[Row]], pictures: dict[tuple[str, str], Path]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "estimate": lambda value: isinstance(value, Estimate),
        "finite": math.isfinite,
        "list": lambda value: isinstance(value, list),
    }
    environment.filters["formatted"] = format
    return environment.get_template("report.html").render(
        study=study,
        tables=tables,
        pictures={key: base64.b64encode(path.read_bytes()).decode() for key, path in pictures.items()},
        outcomes=Outcome,
        counts=Counter((verdict.outcome, verdict.is_early) for verdict in study.verdicts.values()),
        credit=CREDIT,
    )
