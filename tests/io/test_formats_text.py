import numpy as np
import pandas as pd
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
        # R: write.csv2, then write.table as it is, without column names and without quotes.
        '"";"V1";"V2";"V3"\n"1";0,5;-1;2\n"2";3;4;0,25\n',
        '"V1" "V2" "V3"\n"1" 0.5 -1 2\n"2" 3 4 0.25\n',
        '"1" 0.5 -1 2\n"2" 3 4 0.25\n',
        '"top"\t0.5\t-1\t2\n"end"\t3\t4\t0.25\n',
        "V1 V2 V3\n1 0.5 -1 2\n2 3 4 0.25\n",
        ",a,b,c\n7,0.5,-1,2\n3,3,4,0.25\n",
        ",3,4,5\n6,0.5,-1,2\n7,3,4,0.25\n",
        "2024-01-05\ni,j,k\n0.5,-1,2\n3,4,0.25\n",
        "row,0,1,2\n0,0.5,-1,2\n1,3,4,0.25\n",
    ],
)
def test_ways_of_saving_give_one_matrix(read, text):
    np.testing.assert_array_equal(read(text), [[0.5, -1, 2], [3, 4, 0.25]], strict=True)


@pytest.mark.parametrize(
    "data",
    [
        np.outer([0.1, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4]),
        np.array([[0, 0.5], [0.5, 0]]),
        np.array([[0, 0.25, 0.75]]),
        np.array([[0], [0.25], [0.75]]),
        np.eye(4, dtype=int),
        np.eye(4, dtype=bool),
    ],
)
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("options", [{}, {"sep": " "}, {"sep": ";", "decimal": ","}])
def test_pandas_labels_are_never_data(read, data, header, index, options):
    if data.shape[1] == 1 and not index:
        options = {}  # Decimal commas in a single column are doubtful.
    text = pd.DataFrame(data).to_csv(header=header, index=index, **options)
    np.testing.assert_array_equal(read(text), data)


@pytest.mark.parametrize("data", [[[1, 2, 1], [2, 4, 2], [1, 2, 1]], [[0, 1], [1, 0]], [[0, 1, 2]]])
def test_small_whole_numbers_are_data(read, data):
    assert read(pd.DataFrame(data).to_csv(header=False, index=False)).tolist() == data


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
        ("0,1,2\n1,2,1\n2,4,2\n", r"line 1 \(0, 1, 2\) may be column numbers"),
        ("0,2,1\n1,4,2\n2,2,1\n", "first column .* may be row numbers"),
        ("1 0.5 0\n2 0 0.2\n3 0.3 0\n", "may be row numbers; delete it, or write 1.0"),
        ("0\n0.25\n0.75\n", "may be column numbers"),
        ("0,1,2\n0.5,0.0,\n0.0,0.5,\n", "no value in the column numbered 2"),
        ('"1,234.5","2,000.5"\n3,4\n', "line 1, column 1: '1,234.5' is not a number"),
        ("3.000;0,5\n2;4\n", "'3.000' may mark decimals or thousands"),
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
