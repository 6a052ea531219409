# `recommended` on a MinAtar game. Needs the `minatar` extra. Name another game with --env.id.
env:
  id: MinAtar/Breakout-v1
