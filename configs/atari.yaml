# `recommended` on an Atari game, with DQN's frames and its one update in four steps. Needs the
# `atari` extra. Name another game with --env.id.
env:
  id: ALE/Pong-v5
  kwargs: {frameskip: 1}  # The first wrapper skips frames.
  wrappers:
    - gymnasium.wrappers.AtariPreprocessing
    - class_path: gymnasium.wrappers.FrameStackObservation
      init_args: {stack_size: 4}
  steps_per_update: 4
model:
  batch_size: 32
  learning_rate: 1e-4
  learning_starts: 1000
  replay_size: 100_000  # 0.7 GB
