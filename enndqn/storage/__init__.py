"""What is kept on disk: checkpoints, run folders and the cache."""
