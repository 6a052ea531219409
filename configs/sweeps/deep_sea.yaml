# The epinet on all 21 DeepSea sizes. Each run ends once its score is settled.
command: sweep
configs:
  - bsuite/epinet
envs: [deep_sea]
stop_when_solved: true
