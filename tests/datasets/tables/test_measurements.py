import numpy as np
import pytest

from metaprox.datasets.tables.measurements import Measurements
from metaprox.datasets.tables.reading import read_table
from metaprox.errors import InputError


@pytest.fixture
def read(save):
    def read(cells, *, separator=";", beside="7", **options):
        rows = [f'"{cell}"{separator}"{beside}"' for cell in cells]
        table = read_table(save("\n".join([f"x{separator}y", *rows])), expected=["x"])
        return Measurements(table, **options).parse("x")

    return read


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1.234", "0.125"], {}, [1.234, 0.125]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1,234", "1,234.5"], {}, [1234, 1234.5]),
        (["1\xa0234,5", "12"], {}, [1234.5, 12]),
        (["+1.", ".5", "-2E-1"], {}, [1, 0.5, -0.2]),
        (["1,234"], {"beside": "0,5"}, [1.234]),
        (["1,234"], {"usual": ","}, [1.234]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1.234"], {"separator": ","}, [1.234]),
        (["1.234"], {"separator": "\t", "usual": "."}, [1.234]),
        (["30.3", "28,801", "2.5"], {}, [30.3, np.nan, 2.5]),
        (["30.3", "28,8", "2.5"], {}, [30.3, np.nan, 2.5]),
        (["1e999", "1e39", "inf", "", "0x1F", "1"], {}, [np.nan] * 5 + [1]),
    ],
)
def test_numbers_have_their_value(read, cells, options, expected):
    np.testing.assert_array_equal(read(cells, **options), expected)


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("1,234", {}),
        ("1.234", {}),
        ("1.234", {"usual": "."}),
        ("1.234", {"separator": "\t"}),
        ("1,234", {"separator": ","}),
        ("1.234", {"separator": ",", "beside": "0,5"}),
    ],
)
def test_an_ambiguous_number_is_never_guessed(read, cell, options):
    with pytest.raises(InputError, match=f"row 3, column 'x' holds '{cell}'.*Set decimal"):
        read(["12", cell], **options)


def test_an_unknown_decimal_mark_is_refused(read):
    with pytest.raises(InputError, match="decimal must be"):
        read(["1"], decimal="comma")
