"""Turns whatever the user passed into an array descriptor."""
