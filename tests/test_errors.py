from sorespot.errors import suggestion


def test_choices_that_hold_commas_stay_apart():
    assert suggestion("243", ["tench, Tinca tinca", "hen"]) == "Choose from: tench, Tinca tinca; hen."
    assert suggestion("243", ["cock", "hen"]) == "Choose from: cock, hen."
