"""Shortcuts through other libraries' private layouts. Each checks itself before its first use."""
