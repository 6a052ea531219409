"""The Neural Testbed (section 4): how good a network's marginal and joint predictions are."""
