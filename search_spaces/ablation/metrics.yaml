description: Five metrics × 1, 2 and 3 shots for matching networks (Uçar et al., Table 2)
params: {model: matching}
grid:
  episode.shots: [1, 2, 3]
  model.metric: [cosine, euclidean, poincare, minkowski1, minkowski3]
presets:
  paper:
    params: {model: matching_published}
  quick:
    params: {eval.batches: 40}
    seeds: 8
