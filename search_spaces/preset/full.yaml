description: Train until validation stops improving
seeds: 5
