"""A model as a query, built with SQLGlot. Names and levels enter it only as syntax nodes."""
