"""Tables as CSV, LaTeX and Markdown, and a whole result as one HTML page.

Each function is imported on first use, so that writing a table does not load matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
