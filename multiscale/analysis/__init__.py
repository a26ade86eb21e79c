"""Statistics of fields, and reports that compare two sets of them."""

from multiscale.analysis.report import Report, compare

__all__ = ["Report", "compare"]
