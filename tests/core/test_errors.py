from sorespot.core.errors import first_few, suggestion


def test_choices_that_hold_commas_stay_apart():
    assert suggestion("243", ["tench, Tinca tinca", "hen"]) == "Choose from: tench, Tinca tinca; hen."
    assert suggestion("243", ["cock", "hen"]) == "Choose from: cock, hen."


def test_only_a_shortened_list_says_how_many_more():
    assert first_few(["a, b", "c", "d"], 2) == "a, b; c and 1 more"
    assert first_few(["a", "b"], 2) == "a, b"
    assert suggestion("?", "abcdefghijklmnop").endswith("n, o and 1 more.")


def test_a_name_with_the_word_among_its_synonyms_is_suggested_first():
    bike = "mountain bike, all-terrain bike, off-roader"
    assert suggestion("Mountain bike", ["mountain tent", bike]) == f'Did you mean "{bike}"?'
