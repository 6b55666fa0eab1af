"""From columns to terms to `Block`s. A design is frozen and storable: fit and predict share it."""
