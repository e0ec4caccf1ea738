"""The values that every stage shares, and the wording of refusals."""
