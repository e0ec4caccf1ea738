"""The targets, behind the interface in `protocol`."""
