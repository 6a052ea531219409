"""Three ways to compute the same update. They follow the algorithm, and never choose it."""
