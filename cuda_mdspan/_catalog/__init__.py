"""From a name to code: instantiations, variables, and cuda.core's own kernels."""
