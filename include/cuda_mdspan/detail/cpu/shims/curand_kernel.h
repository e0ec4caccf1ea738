#error The CPU target cannot run cuRAND.
