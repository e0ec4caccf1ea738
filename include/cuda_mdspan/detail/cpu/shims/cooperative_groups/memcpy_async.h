#error The CPU target cannot run asynchronous copies.
