"""Texts, word vectors and hub models, prepared without torch.

A user's file passes through these modules in turn:

1. `tables` reads it into named columns. Its `READERS` has a function for each file format.
2. `columns` and `own` find the text and label columns, and keep the usable rows.
3. `splitting` (for episodes) or `classify` (for a test file) arranges the rows as a `Corpus`.
4. `prepare` stores the corpus in the cache, where trials load it.
"""
