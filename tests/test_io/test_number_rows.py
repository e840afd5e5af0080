import numpy as np
import pytest

from pcssl.io.number_rows import parse_number_rows


@pytest.mark.parametrize("style", ["{!r}", "{:.3f}", "{:.18e}", "{:+.7E}", "{:.25f}", "{:.0f}"])
@pytest.mark.parametrize("delimiter", [" ", ",", ";", "\t"])
def test_numbers_are_rounded_as_python_rounds_them(style, delimiter):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 4)) * 10.0 ** rng.integers(-30, 14, (2000, 4))
    cells = [[style.format(value) for value in row] for row in values.tolist()]
    text = "title\n" + "\n\n".join(" " + f" {delimiter} ".join(row) for row in cells)
    parsed = parse_number_rows(text.encode(), 6, delimiter, 4)
    assert parsed.T.tolist() == [list(map(float, row)) for row in cells]


@pytest.mark.parametrize(
    "row",
    [
        *("1,2", "1,2,", "1,2,3,", "1,2,3,4", "1,,3", "1 2,3", "1,2,3 4", "#1,2,3", '"1",2,3'),
        *("1,2,nan", "1,2,-", "1,2,.", "1,2,3e", "1,2,3e+", "1,2,1.2.3", "1,2,3-4", "1,2,0x1"),
        *("1,2,1e999", "1,2,1e-9999", "1,2,9007199254740993", "1,2,−3"),
    ],
)
def test_anything_else_is_left_to_the_full_parser(row):
    for text in (f"4,5,6\n{row}", f"{row}\n4,5,6\n"):
        assert parse_number_rows(text.encode(), 0, ",", 3) is None
