"""Files: which ones a path means, their Hive keys and filters, and how each format is read."""
