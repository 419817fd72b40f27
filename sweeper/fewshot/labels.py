"""What tables and figures call the trainer's keys, values and scores."""

_KEYS = {
    "model": "Model", "learner": "Learner", "data": "Data", "model.layers": "Layers", "model.heads": "Heads",
    "model.metric": "Metric", "model.train_layers": "Trained layers", "episode.shots": "Shots", "episode.ways": "Ways",
    "episode.support": "Support size", "test/acc": "Accuracy", "test/f1": "Macro-F1", "test/cov_score": "Cov_Score",
    "val/acc": "Validation accuracy", "val/f1": "Validation macro-F1", "parameters": "Parameters",
}  # fmt: skip
_VALUES = {
    "model": {"sn": "SN", "owp": "OWP", "ca": "CA", "bica": "BiCA", "distilbert": "DistilBERT", "bert": "BERT",
              "bert_prompt": "BERT(p)", "tfidf": "TF-IDF"},
    "learner": {"finetune": "fine-tuning", "maml": "MAML", "fomaml": "first-order MAML", "anil": "ANIL",
                "proto": "prototypes", "protomaml": "ProtoMAML"},
    "model.metric": {"cosine": "Cosine", "euclidean": "Euclidean", "poincare": "Poincaré",
                     "minkowski1": "Minkowski, p = 1", "minkowski3": "Minkowski, p = 3"},
    "data": {"huffpost": "HuffPost", "acd": "ACD", "wikitext2": "WikiText-2"},
}  # fmt: skip
LABELS = _KEYS | {f"{key}={value}": label for key, values in _VALUES.items() for value, label in values.items()}
