"""What a fit minimises for each row: the links, and a file for each family."""
