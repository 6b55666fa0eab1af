"""The design matrix of some rows, whose dense, sparse and categorical columns stay as they are."""
