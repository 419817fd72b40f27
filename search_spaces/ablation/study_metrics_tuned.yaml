description: Metrics × shots on WikiText-2, with every cell tuned
defaults: [{search: matching}, _self_]
preset: paper
seeds: {max: 6}
params: {model: matching, train.epochs: 18}
grid:
  episode.shots: [1, 2, 3]
  model.metric: [cosine, euclidean, poincare, minkowski1, minkowski3]
search: {budget: 8}
