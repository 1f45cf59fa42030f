import numpy as np
import pytest

from ssluq.errors import InputError
from ssluq.io.arrays import read_array


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "kernel.csv").write_bytes(text.encode(encoding))
        return read_array(tmp_path / "kernel.csv")

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1,2\n3,4,0.25",
        "\ufeff0.5,-1,2\r\n3,4,0.25\r\n",
        "0.5\t-1\t2\n3\t4\t0.25\n",
        "   5.0e-01  -1.0e+00   2\n   3   4   2.5E-01\n",
        "0,5;−1;2\n3;4;0,25\n",
        '"0,5","-1","2"\n"3","4","0,25"\n',
        "# from numpy, 2 rows\n0.5, -1, 2,\n\n3, 4, 0.25,\n% end 1\n",
        "Blur kernel 1,,\n,,\nleft,middle,right\n0.5,-1,2\n3,4,0.25\n,,\n",
        ",,,\n,0.5,-1,2\n,3,4,0.25\n",
        ",0,1,2\n0,0.5,-1,2\n1,3,4,0.25\n",
        '"","V1","V2","V3"\n"1",0.5,-1,2\n"2",3,4,0.25\n',
    ],
)
def test_ways_of_saving_give_one_matrix(read, text):
    np.testing.assert_array_equal(read(text), [[0.5, -1, 2], [3, 4, 0.25]], strict=True)


def test_rows_columns_and_complex_numbers(read):
    assert read("1 2 3").tolist() == [[1, 2, 3]]
    assert read("1\n2\n").tolist() == [[1], [2]]
    assert read("1+2i,(3-4j),5").tolist() == [[1 + 2j, 3 - 4j, 5]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n4,5\n", "line 2 has 2 values, line 1 has 3"),
        ("1,2,3\n4,,6\n", "line 2, column 2: '' is not a number"),
        ("1,x\n3,4\n", "line 1, column 2: 'x'"),
        ("1,234;5\n6;7\n", "'1,234' may mark decimals or thousands"),
        ("0,1,2\n0.5,1,2\n", "may be column numbers"),
        ("#DIV/0!,2\n3,4\n", "line 1, column 1: '#DIV/0!'"),
        ("NA\n3\n4\n", "line 1, column 1: 'NA'"),
        ("0,25\n0,5\n", "'0,25' may be one number or two"),
        ("1,nan\n", "NaN or infinity in 1 of"),
        ("only words\n", "no rows of numbers"),
    ],
)
def test_doubtful_text_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_other_encodings_are_named(read):
    with pytest.raises(InputError, match="not UTF-8"):
        read("1,2", "utf-16")
