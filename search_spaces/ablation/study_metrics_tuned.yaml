description: Metrics × shots on WikiText-2, with every cell tuned
defaults: [{search: matching}, _self_]
preset: paper
params: {model: matching}
grid:
  episode.shots: [1, 2, 3]
  model.metric: [cosine, euclidean, poincare, minkowski1, minkowski3]
search: {trials: 12, width: 1}
