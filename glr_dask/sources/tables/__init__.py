"""Tables whose own library chooses the files."""
