"""Files of every released format do what they did."""

import json

import pytest

from tests.released import FILES, STORED, behaviour


@pytest.mark.parametrize("name", FILES)
def test_a_released_file_gives_its_stored_values_and_learns_on_as_it_did(name):
    found = behaviour(name)
    for key, stored in json.loads(STORED.read_text())[name].items():
        assert found[key] == pytest.approx(stored, rel=1e-3, abs=1e-5), key
