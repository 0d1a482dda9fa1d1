"""The stages that descend or heat, the cycle that joins them, and the driver that runs them."""
