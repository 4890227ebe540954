from coevo.config.text import parse_value, parse_values


def test_option_values_are_parsed_as_toml_or_as_bare_words():
    assert [parse_value(text) for text in ("1e-3", "D++", "[1, 2]", "true")] == [
        0.001,
        "D++",
        [1, 2],
        True,
    ]


def test_option_values_are_split_at_top_level_commas():
    assert parse_values("[8],[8, 8],G,'a,b',{at = [1, 2]}") == [
        [8],
        [8, 8],
        "G",
        "a,b",
        {"at": [1, 2]},
    ]
