# lazy_loader reads this file at run time, and takes only relative imports.

from .html import to_html as to_html
from .paper import paper_table as paper_table
from .tables import to_csv as to_csv
from .tables import to_latex as to_latex
from .tables import to_markdown as to_markdown
