description: Yelp sentences labelled with aspects, split 64/16/20, in a single-aspect and a multi-aspect pool
credit: FewAsp (Hu et al. 2021), from YelpAspect (Bauman et al. 2017); Yelp's terms may apply
tasks: [labels]
files:
  acd/single/train.json:
    url: https://raw.githubusercontent.com/1429904852/LDF/ee822dac84ede4c29d0eaaede1c33bdb39c75619/dataset/FewAsp(single)/train.json
    sha256: 33a550226844a5c4d6cccc446c60041595d3def487e69ce479ea5097fd6410d0
  acd/single/val.json:
    url: https://raw.githubusercontent.com/1429904852/LDF/ee822dac84ede4c29d0eaaede1c33bdb39c75619/dataset/FewAsp(single)/val.json
    sha256: 4bbef0348b357d2b0339ea65fe70e4db43d0d85af80df58c8ac18773ce6d6e75
  acd/single/test.json:
    url: https://raw.githubusercontent.com/1429904852/LDF/ee822dac84ede4c29d0eaaede1c33bdb39c75619/dataset/FewAsp(single)/test.json
    sha256: 547049959f074aa16936991aa59788b57022f633d2f3e7f100ec56e59e261b51
  acd/multi/train.json:
    url: https://raw.githubusercontent.com/1429904852/LDF/ee822dac84ede4c29d0eaaede1c33bdb39c75619/dataset/FewAsp(multi)/train.json
    git_blob: 5e93d7520d98c1657301a686b19af4e2db0411f1
  acd/multi/val.json:
    url: https://raw.githubusercontent.com/1429904852/LDF/ee822dac84ede4c29d0eaaede1c33bdb39c75619/dataset/FewAsp(multi)/val.json
    sha256: ccb1b0c330c13a9766079c4fed9e0f7fcb5f83b37f0e29c1fddd3f3a4097c376
  acd/multi/test.json:
    url: https://raw.githubusercontent.com/1429904852/LDF/ee822dac84ede4c29d0eaaede1c33bdb39c75619/dataset/FewAsp(multi)/test.json
    sha256: 530088cfd84b4021eb071ec57acf7e2017c95ff57d202c86d383904fd473d96e
