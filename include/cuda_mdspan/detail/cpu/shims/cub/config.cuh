// Every header of CUB includes this one.
#error The CPU target cannot run CUB.
