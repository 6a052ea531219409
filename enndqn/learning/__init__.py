"""The gradient step of eq. 8, on three paths that compute the same thing."""
