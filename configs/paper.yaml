# The settings that the paper's agents share: its epinet for bsuite, with no clipping of rewards.
base: paper
