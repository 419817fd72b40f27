description: A matching network's learning rate, initial scale and temperature
space:
  train.lr: {when: {model.family: matching}, low: 1e-4, high: 1e-2, log: true}
  model.scale: {low: 1e-3, high: 1.0, log: true}
  model.temperature: {low: 1e-2, high: 10.0, log: true}
