"""Figures of a result.

Each function takes a `Result` and, optionally, matplotlib axes, and returns the axes. With no axes
it makes a figure of a size that fits its labels. It does the same to an empty
`matplotlib.figure.Figure` given in their place, which keeps pyplot out of a server or a thread.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
