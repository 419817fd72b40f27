description: Which recipe classifies your labelled texts best? TF-IDF, a frozen and an adapted encoder, with and without class names
params: {episode.kind: classify, episode.folds: 4, learner: contrastive}
grid:
  model: [tfidf, frozen, encoder]
  model.label_names: [false, true]
labels: {model=frozen: frozen encoder, model=encoder: adapted encoder}
seeds: 3
presets:
  quick:
    params: {episode.shots: 4}
    seeds: 2
