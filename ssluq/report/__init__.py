"""Results to figures and pages. Nothing here computes a result."""

from ssluq.report.study_page import validity_text, write_study

__all__ = ["validity_text", "write_study"]
