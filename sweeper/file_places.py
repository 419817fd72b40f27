"""An input file has a place among a trial's parameters: `train_file`, or `shards[0]` in a list of files."""

import re
from collections.abc import Mapping
from typing import Any

_IN_A_LIST = re.compile(r"(?P<name>.+)\[(?P<index>\d+)\]")


def texts_in(name: str, value: Any) -> dict[str, str]:
    """Return a parameter's text, or each text in its list, by its place."""
    if isinstance(value, list):
        return {f"{name}[{index}]": item for index, item in enumerate(value) if isinstance(item, str)}
    return {name: value} if isinstance(value, str) else {}


def filled(params: Mapping[str, Any], texts: Mapping[str, str], all_params: Mapping[str, Any]) -> dict[str, Any]:
    """Return one stage's parameters with a text, such as a path or a hash, in the place of each file.

    A file that belongs to another stage's parameter is left out, and one that is no parameter at all is added.
    """
    result = dict(params)
    for place, text in texts.items():
        item = _IN_A_LIST.fullmatch(place)
        if item and isinstance(all_params.get(item["name"]), list):
            if item["name"] in params:
                result[item["name"]] = list(result[item["name"]])
                result[item["name"]][int(item["index"])] = text
        elif place in params or place not in all_params:
            result[place] = text
    return result
