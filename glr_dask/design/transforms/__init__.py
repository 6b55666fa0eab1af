"""Functions of a column whose constants may be learnt from the rows.

To add one, subclass `Transform` in a new file in this folder.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
