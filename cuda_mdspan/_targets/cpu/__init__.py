"""The CPU target: the host's compiler builds the source, and a runner stands in for the GPU.

Its C++ half is under `include/cuda_mdspan/detail/cpu`.
"""
