"""The private modules that pickles of version 1 name, under those names."""

import sys

from cuda_mdspan._model import elements, signature

# Such a pickle also names `_compile.source.Source`, which therefore stays where it is.
sys.modules["cuda_mdspan._elements"] = elements
sys.modules["cuda_mdspan._signature"] = signature
