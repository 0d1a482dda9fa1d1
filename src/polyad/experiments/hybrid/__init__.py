"""Myers and Dunlavy's (2022) test of the cyclic GCP-CPAPR hybrid, with further methods."""
