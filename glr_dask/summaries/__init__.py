"""What a pass gathers from the rows: small values that add."""
