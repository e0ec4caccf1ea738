#error The CPU target cannot run tensor core operations.
