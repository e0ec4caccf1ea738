"""What belongs to one array library: allocating results. No library is imported here."""
