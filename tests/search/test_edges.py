"""Which chosen values count as lying at the edge of their range."""

import pytest

from sweeper.search.edges import edges


@pytest.mark.parametrize(
    ("dimension", "chosen", "wider"),
    [
        ({"low": 1.0, "high": 2.0}, [2.0, 1.99, 1.5], (1.0, 3.0)),
        ({"low": 1.0, "high": 2.0}, [2.0, 1.0, 1.5], None),
        ({"low": 0.1, "high": 0.5}, [0.1], (0.0, 0.5)),
        ({"low": 1, "high": 3}, [3, 3, 2], None),
        ({"low": 1, "high": 3}, [3, 3, 3], (1, 5)),
        ({"low": 1, "high": 3}, [1, 1, 1], None),
        ({"low": 16, "high": 256, "log": True}, [16, 16, 64], (1, 256)),
        ({"choices": [1, 2]}, [2], None),
        ({"low": 1, "high": 3}, [], None),
    ],
)
def test_an_edge_takes_most_searches_and_all_where_there_are_few_values(dimension, chosen, wider):
    found = edges({"x": dimension}, [{"x": value} for value in chosen])
    assert [tuple(edge.wider.ends) for edge in found] == ([wider] if wider else [])
