description: BiCA+MAML on ACD with single-aspect references (Hu et al., Table 2)
preset: paper
seeds: 3
params: {model: bica, learner: maml, data: acd, data.train_pool: single}
