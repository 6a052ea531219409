# Figures 5 and 6: all six networks on five short ids of sweeps/bsuite_slice.
command: sweep
configs:
  - bsuite/mlp
  - bsuite/ensemble
  - bsuite/dropout
  - bsuite/hypermodel
  - bsuite/ensemble_plus
  - bsuite/epinet
envs: [bandit/0, bandit_noise/8, bandit_scale/4, deep_sea/0, deep_sea_stochastic/0]
stop_when_solved: true
