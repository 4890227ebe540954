import pytest

from coevo import InputError
from coevo.config.study import resolve_study
from coevo.results.condition_results import ConditionResult
from coevo.results.selection import select_results


@pytest.fixture(scope="module")
def rows():
    sweep = {"learner.pooled": [False, True, "partial"], "domain.speed": [1.0, 2.5]}
    index = resolve_study("poi-capture", sweep=sweep, only="G", check=False).condition_index
    return [ConditionResult.from_record(index, record, []) for record in index.entries]


@pytest.mark.parametrize(
    ("where", "row_count"),
    [({"learner.pooled": True}, 2), ({"learner.pooled": "partial"}, 2), ({"domain.speed": 1}, 3)],
)
def test_where_keeps_the_rows_with_that_value(rows, where, row_count):
    assert len(select_results(rows, None, where, None)) == row_count


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"learner.pooled": "true"}, 'value "true"; choices: false, true, "partial"'),
        ({"learner.pooled": 1}, 'value 1; choices: false, true, "partial"'),
        ({"domain.speed": "2.5"}, 'value "2.5"; choices: 1, 2.5'),
        ({"world": "relay"}, 'value "relay"; choices: "poi-capture"'),
    ],
)
def test_where_names_the_values_if_none_matches(rows, where, message):
    with pytest.raises(InputError, match=message):
        select_results(rows, None, where, None)
