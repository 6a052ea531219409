"""The paths that compute what the plain one does, sooner."""
