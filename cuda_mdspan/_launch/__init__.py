"""The launch path: one extension module, `native`, and the cold work that it calls."""
