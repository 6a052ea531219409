# One id, at full length, of every experiment but MNIST's three. Where ids differ by a setting,
# this takes the middle noise, the reward scale 0.03, and a moderate size.
command: sweep
configs:
  - bsuite/mlp
  - bsuite/epinet
  - recommended
envs:
  - bandit/0
  - bandit_noise/8
  - bandit_scale/4
  - catch/0
  - catch_noise/8
  - catch_scale/4
  - cartpole/0
  - cartpole_noise/8
  - cartpole_scale/4
  - cartpole_swingup/0
  - mountain_car/0
  - mountain_car_noise/8
  - mountain_car_scale/4
  - deep_sea/0
  - deep_sea_stochastic/0
  - umbrella_length/4
  - umbrella_distract/4
  - discounting_chain/0
  - memory_len/0
  - memory_size/0
stop_when_solved: true
