"""fpsolve: a fast finite-volume solver for how probability densities move."""

import lazy_loader

from fpsolve.version import VERSION

__version__ = VERSION
# The stub beside this file lists the public names. Each loads its module on first use, so the program starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
