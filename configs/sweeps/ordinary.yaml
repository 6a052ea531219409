# Tasks that people try first. 128 steps come before the first update, so each limit is a round
# number of environment steps.
command: sweep
configs: [recommended, dqn]
seeds: 3
envs:
  - {env.id: CliffWalking-v1, trainer.max_steps: 19_872}
  - {env.id: Taxi-v4, trainer.max_steps: 39_872}
  - {env.id: LunarLander-v3, trainer.max_steps: 99_872}
  - {env.id: MiniGrid-Empty-8x8-v0, trainer.max_steps: 29_872}
  - {env.id: MiniGrid-DoorKey-5x5-v0, trainer.max_steps: 49_872}
  - {env.id: MiniGrid-Unlock-v0, trainer.max_steps: 99_872}
  - {env.id: MinAtar/Breakout-v1, trainer.max_steps: 199_872}
  - {env.id: MinAtar/Freeway-v1, trainer.max_steps: 199_872}
  - {env.id: MinAtar/SpaceInvaders-v1, trainer.max_steps: 199_872}
