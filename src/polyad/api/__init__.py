"""`fit` and its result: where the layers below are put together."""
