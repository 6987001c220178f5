"""Sphinx's configuration. `make docs` builds the manual into site/.

Neither the build nor the pages use the network.
"""

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

import clusterbf

project = "clusterbf"
release = clusterbf.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3  # The same anchors as on GitHub, so that links work in both.
highlight_language = "text"

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types, in words.
default_role = "literal"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

copybutton_exclude = ".linenos, .gp, .go"

html_title = project
html_theme = "pydata_sphinx_theme"
html_theme_options = {"show_toc_level": 2, "footer_start": [], "footer_end": []}
html_sidebars = {"index": []}
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_sourcelink = False
html_math_renderer = "mathml"


def _mathml(node: nodes.Element, as_block: bool = False) -> str:
    """With TeX's thin space after a function's name, as in log n, which browsers leave out."""
    markup = tex2mathml(node.astext(), as_block=as_block)
    return markup.replace("<mo>&ApplyFunction;", '<mo rspace="0.17em">&ApplyFunction;')


def _inline_math(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(_mathml(node))
    raise nodes.SkipNode


def _display_math(writer: HTML5Translator, node: nodes.math_block) -> None:
    writer.body.append(f'<div class="formula">{_mathml(node, as_block=True)}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Formulas become MathML, which browsers draw themselves. MathJax would need the network."""
    app.add_html_math_renderer("mathml", (_inline_math, None), (_display_math, None))
