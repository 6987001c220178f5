"""Tables as CSV, LaTeX and Markdown, and a whole result as one HTML page."""

from clusterbf.export.html import to_html
from clusterbf.export.paper import paper_table
from clusterbf.export.tables import to_csv, to_latex, to_markdown

__all__ = ["paper_table", "to_csv", "to_html", "to_latex", "to_markdown"]
