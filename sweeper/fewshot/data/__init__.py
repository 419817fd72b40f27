"""Texts, word vectors and hub models, prepared without torch."""
