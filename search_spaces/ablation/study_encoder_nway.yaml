description: Does training a sentence encoder beat leaving it frozen? 5-way HuffPost at 1 shot
preset: paper
params: {data: huffpost, learner: proto, episode.ways: 5, episode.shots: 1}
grid:
  model: [frozen, encoder]
baseline: frozen
