# bsuite's whole protocol: 468 ids for each network. docs/results.md estimates its cost.
command: sweep
configs:
  - bsuite/mlp
  - bsuite/ensemble
  - bsuite/dropout
  - bsuite/hypermodel
  - bsuite/ensemble_plus
  - bsuite/epinet
envs: [bsuite]
stop_when_solved: true
