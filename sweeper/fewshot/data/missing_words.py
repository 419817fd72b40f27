"""Missing-word classes from plain text: a class is a word, and an example is a sentence with that word blanked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from sweeper.errors import Refusal
from sweeper.fewshot.data.corpus import Labelled
from sweeper.fewshot.data.words import MASK, split_words

SENTENCES_PER_WORD = 10
LEAST_HELD_OUT = 20
MOST_HELD_OUT = 1000
MOST_TRAINING = 9000
SHORTEST = 4
LONGEST = 64
# WikiText writes 1,000 as "1 @,@ 000", and a rare word as "<unk>".
_NUMBER = re.compile(r"\d+(?:(?: @[.,]@ |[.,])\d+)*")
_UNKNOWN = "unk"
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")

Sentence = tuple[str, ...]


def sentences(lines: Iterable[str]) -> Iterator[Sentence]:
    """Yield the words of each sentence: lower-cased, without punctuation, and with "0" for every number."""
    for line in lines:
        is_heading = line.strip().startswith(("=", "#"))
        if is_heading:
            continue
        for sentence in _SENTENCE_BREAK.split(_NUMBER.sub("0", line)):
            words = tuple(word for word in split_words(sentence) if word[:1].isalnum())
            if SHORTEST <= len(words) <= LONGEST:
                yield words


def build(lines: Iterable[str], seed: int) -> Labelled:
    """Return classes of missing words, in splits that share neither words nor sentences."""
    pool = sorted(set(sentences(lines)))
    found_in = defaultdict(list)
    for index, sentence in enumerate(pool):
        for word in set(sentence):
            found_in[word].append(index)
    words = _content_words(word for word, indices in found_in.items() if len(indices) >= SENTENCES_PER_WORD)
    held_out = min(MOST_HELD_OUT, max(LEAST_HELD_OUT, len(words) // 11))
    rng = np.random.default_rng(seed)
    words = [words[index] for index in rng.permutation(len(words))]

    members: dict[str, set[str]] = {}
    splits: dict[str, list[str]] = {}
    sources: dict[str, int] = {}
    # The small splits choose first, since training has the most words to choose from.
    for split, wanted in (("test", held_out), ("val", held_out), ("train", MOST_TRAINING)):
        used_by_other_splits = set(sources.values())
        splits[split] = []
        for word in words:
            if len(splits[split]) == wanted:
                break
            if word in members:
                continue
            free = [index for index in found_in[word] if index not in used_by_other_splits]
            examples = _blank(word, pool, rng.permutation(free).tolist(), sources)
            if len(examples) == SENTENCES_PER_WORD:
                splits[split].append(word)
                members[word] = set(examples)
                sources |= examples
        if len(splits[split]) < LEAST_HELD_OUT:
            raise Refusal(
                f"Missing-word episodes need {3 * LEAST_HELD_OUT} content words with {SENTENCES_PER_WORD} sentences "
                f"each, but these {len(pool):,} sentences give {len(members)}. Use a longer text."
            )
    return Labelled(members, splits, sources=sources)


def _content_words(words: Iterable[str]) -> list[str]:
    """Return the words that are worth guessing, sorted: no English stop words, numbers or very short words."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    content = []
    for word in words:
        is_fragment = word.isascii() and (len(word) <= 2 or not word.isalpha())
        if not is_fragment and word not in ENGLISH_STOP_WORDS and word != _UNKNOWN:
            content.append(word)
    return sorted(content)


def _blank(word: str, pool: list[Sentence], candidates: list[int], taken: dict[str, int]) -> dict[str, int]:
    """Return up to `SENTENCES_PER_WORD` new texts with the word blanked, each with its sentence's index in `pool`."""
    examples = {}
    for index in candidates:
        text = " ".join(MASK if other == word else other for other in pool[index])
        if text not in taken:
            examples[text] = index
        if len(examples) == SENTENCES_PER_WORD:
            break
    return examples
