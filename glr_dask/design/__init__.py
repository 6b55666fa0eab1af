"""From columns to terms to encoded rows. A design is frozen: fitting and prediction share it."""
