objective: stored.py:train
metric: {name: score, mode: max}
grid: {depth: [1, 2]}
search: {trials: 4, width: 1, pruner: hyperband, scope: shared, space: {rate: {low: 0.0, high: 1.0}}}
seeds: 2
