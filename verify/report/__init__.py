"""What people and CI read: `report.html`, JUnit XML and a Markdown summary."""

from edgewright.verify.report.ci import write_junit, write_markdown
from edgewright.verify.report.pages import REPORT, evidence_sections, with_pages, write_engine_report, write_scores
from edgewright.verify.report.writing import check_replaceable, is_ours

__all__ = [
    "REPORT",
    "check_replaceable",
    "evidence_sections",
    "is_ours",
    "with_pages",
    "write_engine_report",
    "write_junit",
    "write_markdown",
    "write_scores",
]
