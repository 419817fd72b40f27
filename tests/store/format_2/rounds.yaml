objective: stored.py:train
metric: {name: score, mode: max}
grid: {depth: [1, 2]}
search: {budget: 4, space: {rate: {low: 0.0, high: 1.0}}}
seeds: 2
