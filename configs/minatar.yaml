# `recommended` on a MinAtar game, with the published runs' one update in four steps. Needs the
# `minatar` extra. Name another game with --env.id.
env:
  id: MinAtar/Breakout-v1
  steps_per_update: 4
