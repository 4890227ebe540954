from pathlib import Path

import pytest

import coevo
from coevo.formats.curve_files import read_curves


def parse_curves(text, metric=None, axis="steps"):
    """Return the curves in CSV `text`, whose lines are separated by spaces."""
    Path("external.csv").write_text(text.replace(" ", "\n"))
    return read_curves(Path("external.csv"), axis, metric)


@pytest.mark.parametrize(
    ("text", "means"),
    [
        ("step,PPO,remarks 0,1, 5,2,checked", {"PPO": [1, 2]}),
        ("step,algorithm,seed,value 1,a,0,1 1,a,1,2 1,b,2,3", {"a": [1.5], "b": [3]}),
        ("step,run,value 1,a,1 1,b,3 2,a,1 2,b,3", {"a": [1, 1], "b": [3, 3]}),
        ("step,run,value 1,run_0,1 1,run_1,3", {"external": [2]}),
        ("step,condition,method,seed,G 1,x,a,0,1 1,x,b,1,3", {"x, a": [1], "x, b": [3]}),
        ("step,algo,seed,return 1,a,0,1 1,b,1,3", {"a": [1], "b": [3]}),
        ("step,algo,seed,return 1,a2c,0,1 1,td3,1,3", {"a2c": [1], "td3": [3]}),
        ("step,name,G 1,\xe9,1 2,e\u0301,3", {"\xe9": [1, 3]}),
        ("step,algo,value 1,a,1 2,b,3 3,a,1 4,b,3", {"a": [1, 1], "b": [3, 3]}),
        ("step,phase,value 1,a,1 2,a,1 3,b,3 4,b,3", {"external": [1, 1, 3, 3]}),
        ("step,name,lr,seed,G 1,a,1,0,1 1,a,2,1,3", {"a (lr=1)": [1], "a (lr=2)": [3]}),
        (
            "step,name,loss,lr,G 1,a,9,1,1 1,a,8,2,3 2,a,7,1,1 2,a,6,2,3",
            {"a (lr=1)": [1, 1], "a (lr=2)": [3, 3]},
        ),
        ("step,seed,loss,value 1,0,9,1 1,1,8,3 2,0,7,1 2,1,6,3", {"external": [2, 2]}),
        ("step,seed,value 0,0,0 4,0,4 0,1,2 2,1,2 4,1,2", {"external": [1, 2, 3]}),
        ("step,method,G 5,ppo,2 0,PPO,1", {"PPO": [1, 2]}),
        ("step,seed,G 0,A,1 5,a,2 0,b,3 5,B,4", {"external": [2, 3]}),
        ("step,seed,G 0,0,1 0,1,3 0,1,3", {"external": [2]}),
        ("step,seed,G 0,0,1 9,0,1 0,1,3 9,1,3 0,2,8", {"external": [2, 2]}),
        ("step,seed,G 0,0,1 9,0,1 0,1,3 9,1,3 9,2,8", {"external": [2, 4]}),
        ("step;PPO 0;0,5 1;1,250 2;1.000,5", {"PPO": [0.5, 1.25, 1000.5]}),
        ('step,PPO 0,0.5 1,"1,250"', {"PPO": [0.5, 1250]}),
    ],
)
def test_only_trials_of_one_curve_are_averaged(text, means):
    assert {curve.name: curve.mean.tolist() for curve in parse_curves(text)} == means


def test_metric_selects_a_column_without_the_sem_of_another_column():
    (curve,) = parse_curves("step,mean,sem,wins 0,1,0.5,7 5,2,0.5,8", "wins")
    assert curve.mean.tolist() == [7, 8]
    assert not (curve.sem == 0.5).any()


def test_trials_with_different_episode_counts_are_matched_by_step():
    (curve,) = parse_curves("step,episodes,trial,G 1,10,0,1 1,20,1,3", axis="episodes")
    assert (curve.x.tolist(), curve.mean.tolist()) == ([15], [2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,PPO 0,1", "no header with columns such as step"),
        ("episodes,PPO 0,1", "use `axis` episodes"),
        ("step;PPO 0;1,250", "line 2, column PPO: '1,250' could be 1.25 or 1250"),
        ("step,PPO 0,1 1,2x", "'2x' is not a number"),
        ("step,mean 0,1 0,2", "twice at 0"),
        ("step,PPO,QMIX 0,1,NaN 5,2,", "no numbers for 'QMIX'"),
        ("step,PPO 0,1 -5,2", "line 3: step must be from 0"),
        ("step,method,G 0,PPO,1 5,PPO.,2", "both 'PPO' and 'PPO.'"),
        ("step,method,wins,loss 0,PPO,1,2", "name it as `metric`"),
    ],
)
def test_an_ambiguous_or_invalid_csv_is_rejected(text, message):
    with pytest.raises(coevo.InputError, match=message):
        parse_curves(text)


def test_a_metric_in_a_points_table_does_not_identify_a_curve():
    rows = "G,0,0,1,1,0 G,0,1,2,1,0 G,1,0,3,1,1 G,1,1,4,1,1"
    (curve,) = parse_curves(f"condition,trial,step,G,share,captured_fraction {rows}")
    assert curve.mean.tolist() == [2, 3]
