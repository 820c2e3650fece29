"""Quality floors: pretrained weights on small fixed slices. `-o junit_family=legacy --junitxml` shows the figures."""

import pytest

import conceptlens


@pytest.fixture(scope="session")
def model():
    return conceptlens.load_chili(device="cpu")


@pytest.fixture
def at_least(record_property):
    """Checks named figures against their floors, which lie a few points below what any precision gave."""

    def check(figures, **floors):
        for name in floors:
            record_property(name, round(float(figures[name]), 6))
        assert {name: figures[name] for name, floor in floors.items() if not figures[name] >= floor} == {}

    return check
