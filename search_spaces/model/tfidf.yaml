description: TF-IDF vectors with class means or ridge regression; no training
family: tfidf
class: sweeper.fewshot.models.tfidf:TfIdf
