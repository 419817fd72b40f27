description: The published data, protocol and settings
seeds: 5
# The few-shot trainer's defaults. Later sections win: all, the episode kind, the model family, the model.
trainer:
  one_class: {data: huffpost, episode.draw: paper}
  nway: {data: wikitext2}
  classical: {model.vectors: glove}
  # Patience alone ends its training: the limit lies beyond any run that has been seen.
  matching_published: {episode.query: 1, eval.batches: 300, train.epochs: 1000}
