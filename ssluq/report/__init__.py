"""Results to figures and pages. Nothing here computes a result."""

from ssluq.report import reconstruction_figures, study_figures
from ssluq.report.assessment_page import ranking_text, write_assessment
from ssluq.report.page import embed, panels, picture
from ssluq.report.reconstruction_page import summary_text, write_reconstruction
from ssluq.report.study_page import validity_text, write_study

__all__ = [
    "embed",
    "panels",
    "picture",
    "ranking_text",
    "reconstruction_figures",
    "study_figures",
    "summary_text",
    "validity_text",
    "write_assessment",
    "write_reconstruction",
    "write_study",
]
