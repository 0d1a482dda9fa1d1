"""The default method, and the moves on a model's structure that it is made of."""
