#error The CPU target cannot run cuda::barrier.
