#error The CPU target cannot run cooperative groups.
