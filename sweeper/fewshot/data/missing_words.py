"""Missing-word classes from plain text: a class is a word, an example is a sentence with that word blanked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.data.corpus import Labelled
from sweeper.fewshot.data.words import MASK, split_words

SENTENCES_PER_WORD = 10
MOST_HELD_OUT, LEAST_HELD_OUT, MOST_TRAINING = 1000, 20, 9000
SHORTEST, LONGEST = 4, 64
NUMBER, UNKNOWN = "0", "unk"


def sentences(lines: Iterable[str]) -> Iterator[tuple[str, ...]]:
    """Lower-cased, without headings or punctuation, and with every number as one token."""
    for line in lines:
        if not line.strip().startswith(("=", "#")):
            line = re.sub(r"\d+(?:(?: @[.,]@ |[.,])\d+)*", NUMBER, line)
            for sentence in re.split(r"(?<=[.!?])\s+|(?<=[。！？])", line):
                words = tuple(word for word in split_words(sentence) if word[:1].isalnum())
                if SHORTEST <= len(words) <= LONGEST:
                    yield words


def build(lines: Iterable[str], seed: int) -> Labelled:
    """Splits share neither words nor sentences. Test words choose first, since training words have the most left."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    pool = sorted(set(sentences(lines)))
    found_in = defaultdict(list)
    for index, sentence in enumerate(pool):
        for word in set(sentence):
            found_in[word].append(index)
    words = sorted(
        word
        for word, where in found_in.items()
        if len(where) >= SENTENCES_PER_WORD
        and word not in ENGLISH_STOP_WORDS
        and word != UNKNOWN
        and (not word.isascii() or (word.isalpha() and len(word) > 2))
    )
    held = min(MOST_HELD_OUT, max(LEAST_HELD_OUT, len(words) // 11))
    rng = np.random.default_rng(seed)
    remaining = [words[i] for i in rng.permutation(len(words))]
    taken: set[int] = set()
    sources: dict[str, int] = {}
    data = Labelled({}, {}, sources=sources)
    for split, wanted in (("test", held), ("val", held), ("train", MOST_TRAINING)):
        chosen = data.splits[split] = []
        for word in remaining:
            if len(chosen) == wanted:
                break
            blanked: dict[str, int] = {}
            for index in rng.permutation([index for index in found_in[word] if index not in taken]).tolist():
                text = " ".join(MASK if other == word else other for other in pool[index])
                if text not in sources:
                    blanked[text] = index
                if len(blanked) == SENTENCES_PER_WORD:
                    chosen.append(word)
                    data.members[word] = set(blanked)
                    sources |= blanked
                    break
        taken = set(sources.values())
        remaining = [word for word in remaining if word not in data.members]
        if len(chosen) < LEAST_HELD_OUT:
            raise Refusal(
                f"Missing-word episodes need {3 * LEAST_HELD_OUT} content words with {SENTENCES_PER_WORD} sentences "
                f"each, but these {len(pool):,} sentences give {len(data.members)}. Use a longer text."
            )
    return data
