"""EM, which updates all modes from one read of the nonzeros."""
