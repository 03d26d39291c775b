"""Strategies that damage what is stored."""

import copy
import json

from hypothesis import strategies as st

ODD = [
    None,
    True,
    0,
    -1,
    3,
    1.5,
    10**9,
    10**30,
    float("nan"),
    float("inf"),
    "",
    "x",
    "9x9",
    [],
    [1],
    [[]],
    {},
    {"a": 1},
]
GONE = object()


def _places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from _places(child, (*path, key))


def with_value(tree, path, value):
    node = tree = copy.deepcopy(tree)
    for key in path[:-1]:
        node = node[key]
    if value is GONE:
        del node[path[-1]]
    else:
        node[path[-1]] = value
    return tree


def edited_tree(tree):
    """With one value replaced or taken out."""
    return st.builds(with_value, st.just(tree), st.sampled_from(list(_places(tree))), st.sampled_from([*ODD, GONE]))


def edited_bytes(data):
    """With a few bytes cut out or put in."""

    def edit(at, cut, inserted):
        return data[:at] + inserted + data[at + cut :]

    inserted = st.text('0123456789e.:,-"[]{}&*<>!#\n =x', max_size=5).map(str.encode) | st.binary(max_size=3)
    return st.builds(edit, st.integers(0, len(data)), st.sampled_from([0, 1, 2, 7, 40, len(data)]), inserted)


def edited_json(text):
    return edited_tree(json.loads(text)).map(lambda tree: json.dumps(tree).encode()) | edited_bytes(text.encode())
