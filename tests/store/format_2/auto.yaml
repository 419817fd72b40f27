objective: stored.py:train
metric: {name: score, mode: max}
grid: {depth: [1, 2]}
params: {rate: 0.5}
seeds: {max: 6}
