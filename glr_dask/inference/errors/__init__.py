"""The estimators of the coefficients' covariance, a file for each."""
