defaults: [metrics, _self_]
description: Metrics × shots on WikiText-2, with the matching network as published (Uçar et al., Table 2)
preset: paper
seeds: 3
