description: The published data, protocol and settings
seeds: 5
# The few-shot trainer's defaults. Later sections win: all, the episode kind, the model family.
trainer:
  one_class: {data: huffpost, episode.draw: paper}
  nway: {data: wikitext2}
  classical: {model.vectors: glove}
  matching_published: {episode.query: 1, eval.batches: 300}
