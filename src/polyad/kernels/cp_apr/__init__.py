"""CP-APR (Chi and Kolda, 2012), a vector of rows at a time."""
