description: A sentence encoder with prototypes on HuffPost's one-class episodes, frozen and with two layers trained
preset: paper
params: {model: encoder, model.encoder: sentence-transformers/all-mpnet-base-v2, learner: proto, train.epochs: 4}
grid:
  model.train_layers: [0, 2]
  learner.unbiased: [false, true]
exclude:
  - {model.train_layers: 2, learner.unbiased: false}
