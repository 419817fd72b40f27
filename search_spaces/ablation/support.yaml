description: Support sizes 1 to 10 for BiCA+MAML and DistilBERT+MAML (Hu et al., Figure 8)
params: {learner: maml}
metric: {name: val/f1}
grid:
  episode.support: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  model: [bica, distilbert]
presets:
  quick:
    description: What each further support example is worth to untrained DistilBERT, read out by prototypes, and to TF-IDF
    params: {learner: proto, learner.unbiased: true, model.encoder: distilbert/distilbert-base-uncased, eval.batches: 100}
    grid: {model: [frozen, tfidf]}
    seeds: 8
