# One id for each of bsuite's five reward scales, from 0.001 to 1,000.
command: sweep
configs:
  - recommended
envs:
  - bandit_scale/0
  - bandit_scale/4
  - bandit_scale/8
  - bandit_scale/12
  - bandit_scale/16
  - catch_scale/0
  - catch_scale/4
  - catch_scale/8
  - catch_scale/12
  - catch_scale/16
