description: Wikipedia sentences with one word blanked; 9,000 words to train on and 1,000 each to validate and test
credit: Merity et al. 2016, CC BY-SA
tasks: [missing_word]
files:
  wikitext2/wiki.train.tokens:
    url: https://raw.githubusercontent.com/adriangonz/statistical-nlp-17/e942d8904058129c9d12d7b51990d16cee5982ad/wikitext-2/wiki.train.tokens
    sha256: 9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f
  wikitext2/wiki.valid.tokens:
    url: https://raw.githubusercontent.com/adriangonz/statistical-nlp-17/e942d8904058129c9d12d7b51990d16cee5982ad/wikitext-2/wiki.valid.tokens
    sha256: f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8
  wikitext2/wiki.test.tokens:
    url: https://raw.githubusercontent.com/adriangonz/statistical-nlp-17/e942d8904058129c9d12d7b51990d16cee5982ad/wikitext-2/wiki.test.tokens
    sha256: d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0
