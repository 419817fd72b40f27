defaults: [heads, _self_]
description: Accuracy and Cov_Score over all of DistilBERT's layers × heads on HuffPost, untrained and read out by prototypes
preset: paper
seeds: {max: 9}
params: {learner: proto, train.epochs: 0, episode.draw: independent, select.batches: 1, eval.batches: 12}
