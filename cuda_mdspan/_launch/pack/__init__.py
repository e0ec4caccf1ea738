"""Checks each leaf, and writes its bytes."""
