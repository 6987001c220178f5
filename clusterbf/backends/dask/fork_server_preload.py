"""Imported first by the fork server: the garbage collector's settings, and Dask's slow imports."""

import atexit
import gc
import os
from importlib import import_module

# Collecting garbage among the libraries' objects is slow, and in a forked worker it would touch,
# and so copy, all their pages.
gc.set_threshold(100_000)
os.register_at_fork(before=gc.freeze)
atexit.register(gc.freeze)
import_module("distributed.versions").get_versions()
import_module("distributed.http.worker.prometheus")
import_module("clusterbf.backends.worker")
