"""Reading records back from JSON."""

import json
import math

import pytest

from sweeper.records import Point, Slot, TrialResult, TrialRow, decode


def test_a_result_comes_back_with_odd_numbers_and_text():
    result = TrialResult("complete", {"big": math.inf}, [Point(0, {"loss": math.nan}, 1.5)], log="bad byte \udcff")
    back = decode(TrialResult, json.loads(json.dumps(result.content())))
    assert (back.metrics, back.log) == ({"big": math.inf}, "bad byte \udcff")
    (point,) = back.curve
    assert (point.step, point.time) == (0, 1.5)
    assert math.isnan(point.metrics["loss"])


def test_a_row_comes_back_with_the_types_of_its_values():
    row = TrialRow(Slot(1, "check", 2, 0), "key", 2, {"n": 1, "x": 1.0}, "failed", False, {}, "why", 1.5, 2.5, 3, None)
    back = decode(TrialRow, json.loads(row.line()))
    assert back == row
    assert back.line() == row.line()


@pytest.mark.parametrize("content", [[], {}, {"state": "unknown"}, {"state": "complete", "curve": [[1]]}])
def test_what_does_not_fit_is_a_value_error(content):
    with pytest.raises(ValueError):
        decode(TrialResult, content)
