import random

import numpy as np
import pytest
from scipy import stats

from sweeper.fewshot import scores
from sweeper.fewshot.config import EpisodeConfig
from sweeper.fewshot.data import missing_words
from sweeper.fewshot.data.corpus import SPLITS, Corpus, Labelled, split_classes
from sweeper.fewshot.episodes import draw
from sweeper.fewshot.episodes.sampling import distinct
from tests.fewshot.conftest import configured


def random_corpus(seed):
    """A third of the texts carry two or three labels."""
    rng = random.Random(seed)
    names = [f"class{i}" for i in range(rng.randint(9, 20))]
    members = {name: set() for name in names}
    for text in range(45 * len(names)):
        for name in rng.sample(names, rng.choice([1, 1, 1, 1, 2, 3])):
            members[name].add(f"text{text}")
    splits = split_classes(names, seed, 3)
    return members, splits, Corpus.of(Labelled(members), splits)


@pytest.mark.parametrize("seed", range(12))
def test_one_class_episodes(seed):
    members, splits, corpus = random_corpus(seed)
    assert sorted(name for names in splits.values() for name in names) == sorted(members)
    config = EpisodeConfig(support=seed + 1, query=seed % 5 + 6, draw=["paper", "independent"][seed % 2])
    for split in SPLITS:
        episodes = draw(corpus, config, split, 60, seed)
        for index in range(60):
            negative, positive = (corpus.classes[c] for c in episodes.classes[index])
            texts = [
                corpus.texts[t] for t in (episodes.reference[index], *episodes.support[index], *episodes.query[index])
            ]
            labels = [1, *episodes.support_labels[index], *episodes.query_labels[index]]
            assert negative != positive
            assert {negative, positive} <= set(splits[split])
            assert len(set(texts)) == len(texts) == 1 + config.support + config.query
            assert [text in members[positive] for text in texts] == labels
            assert all(label or text in members[negative] for text, label in zip(texts, labels))


@pytest.mark.parametrize("seed", range(6))
def test_nway_episodes(seed):
    members, _, corpus = random_corpus(seed)
    episodes = draw(corpus, EpisodeConfig(kind="nway", ways=3, shots=seed + 1, query=seed + 1), "test", 300, seed)
    for index in range(40):
        names = [corpus.classes[c] for c in episodes.classes[index]]
        texts = [corpus.texts[t] for t in (*episodes.support[index], *episodes.query[index])]
        labels = [*episodes.support_labels[index], *episodes.query_labels[index]]
        assert len(set(texts)) == len(texts)
        assert [[way for way, name in enumerate(names) if text in members[name]] for text in texts] == [
            [label] for label in labels
        ]
        assert np.bincount(episodes.support_labels[index]).tolist() == [seed + 1] * 3
    for first in (episodes.support_labels[:, 0], episodes.query_labels[:, 0]):  # position says nothing of the label
        assert np.bincount(first).min() > 70


def test_distinct_numbers_are_uniform():
    picks = distinct(np.random.default_rng(0), np.full(12_000, 4), 3)
    _, counts = np.unique(picks, axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


def test_the_papers_draw_leaks_and_the_independent_one_does_not():
    corpus = random_corpus(0)[2]
    found = [draw(corpus, EpisodeConfig(draw=kind), "test", 20_000, 0) for kind in ("paper", "independent")]
    assert [scores.minority_floor(e.support_labels, e.query_labels) for e in found] == pytest.approx(
        [0.586, 0.5], abs=0.003
    )


def test_queries_stay_the_same_across_support_sizes_and_shots():
    corpus = random_corpus(1)[2]
    for small, large in (
        ({"support": 1}, {"support": 10}),
        ({"kind": "nway", "ways": 3, "shots": 1}, {"kind": "nway", "ways": 3, "shots": 3}),
    ):
        a, b = (draw(corpus, EpisodeConfig(**sizes), "test", 200, 5) for sizes in (small, large))
        assert np.array_equal(a.query, b.query)
        assert np.array_equal(a.reference, b.reference)
        assert not np.array_equal(a.query, draw(corpus, EpisodeConfig(**small), "test", 200, 6).query)


@pytest.mark.parametrize("seed", range(3))
def test_missing_word_splits_share_no_word_and_no_sentence(seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("bcdfg", k=7)) for _ in range(150)]
    data = missing_words.build([" ".join(rng.choices(words, k=6)) + " ." for _ in range(1500)], seed)
    whole = [
        {text.replace("[MASK]", word) for word in data.splits[split] for text in data.members[word]} for split in SPLITS
    ]
    assert sum(map(len, whole)) == len(set().union(*whole))
    assert sum(map(len, data.splits.values())) == len(data.members)
    assert all(
        len(texts) == 10 and all("[MASK]" in t and word not in t.split() for t in texts)
        for word, texts in data.members.items()
    )
    corpus = Corpus.of(data, data.splits)
    episodes = draw(corpus, EpisodeConfig(kind="nway", shots=3, query=5), "train", 300, 0)
    assert all(len(set(corpus.sources[row])) == 20 for row in np.hstack([episodes.support, episodes.query]))


def test_sentences_are_cleaned():
    lines = [
        " = A heading of words = ",
        "It cost 1 @,@ 200 dollars , or 3.5 units . Too short . The <unk> was SEEN there !",
    ]
    assert [" ".join(words) for words in missing_words.sentences(lines)] == [
        "it cost 0 dollars or 0 units",
        "the unk was seen there",
    ]


@pytest.mark.parametrize(
    ("params", "sizes"),
    [
        ({"data": "huffpost"}, [20, 5, 16]),
        ({"data": "acd", "data.train_pool": "single"}, [64, 16, 20]),
        ({"data": "acd", "data.train_pool": "single", "data.reference": "multi"}, [64, 16, 20]),
        ({"data": "wikitext2"}, [9000, 1000, 1000]),
    ],
)
def test_the_published_splits(public_data, params, sizes):
    config, corpus = configured({"model": "tfidf", **params})
    assert [len(corpus.splits[split]) for split in SPLITS] == sizes
    episodes = draw(corpus, config.episode, "test", 300, 0)
    if config.episode.kind == "one_class":
        for positive, texts, labels in zip(episodes.classes[:, 1], episodes.query, episodes.query_labels):
            assert np.isin(texts, corpus.carriers[positive]).tolist() == labels.tolist()
