description: 41 classes of 900 news headlines, split 20/5/16
credit: Rishabh Misra's News Category data set (CC0 or CC BY, by version), as sampled by Bao et al. 2020
tasks: [labels]
files:
  huffpost/huffpost.json:
    url: https://raw.githubusercontent.com/ws-jiang/MetaPrompter_public/dea17d573a5eb4f31b3366ba1fe88b1beb865c50/data/huffpost.json
    sha256: 2485569669dd7ec5bf1e2f7468568a1d019faeb9941205bc9fb7edae93c488d6
classes: [
  "politics", "wellness", "entertainment", "travel", "style & beauty", "parenting", "healthy living",
  "queer voices", "food & drink", "business", "comedy", "sports", "black voices", "home & living", "parents",
  "the worldpost", "weddings", "women", "impact", "divorce", "crime", "media", "weird news", "green", "worldpost",
  "religion", "style", "science", "world news", "taste", "tech", "money", "arts", "fifty", "good news",
  "arts & culture", "environment", "college", "latino voices", "culture & arts", "education"
]
