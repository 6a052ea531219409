"""The paper's figures, from saved run folders alone."""
