"""Tables as CSV and LaTeX, and a whole result as one HTML page."""

from clusterbf.results.export import to_csv, to_latex
from clusterbf.results.report import to_html

__all__ = ["to_csv", "to_html", "to_latex"]
