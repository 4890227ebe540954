import coevo


def test_random_teams_are_new_at_each_test_and_learn_nothing():
    conditions = {"random": {"learner": {"type": "random"}}}
    config = {"extends": "poi-capture", "conditions": conditions}
    results = coevo.train(config, {"learner.generations": 40}, only=["dynamic", "random"], jobs=1)
    curve = results.curves.query("condition == 'random'")["mean"]
    assert curve.nunique() == 5
    assert curve.max() < 0.3
    assert results.comparisons["p"][0] < 0.01
