# Chooses the temperature by `mlp`'s curve, on problems that the reported sweeps do not use.
command: sweep
configs: [neural_bandit/mlp]
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116, 117, 118, 119]
grid: {env.kwargs: [{temperature: 0.01}, {temperature: 0.03}, {temperature: 0.1}]}
