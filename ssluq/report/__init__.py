"""Results to figures and pages. Nothing here computes a result."""

from ssluq.report.reconstruction_page import summary_text, write_reconstruction
from ssluq.report.study_page import validity_text, write_study

__all__ = ["summary_text", "validity_text", "write_reconstruction", "write_study"]
