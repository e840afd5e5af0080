"""Text as people save it."""

import pytest

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.structures import PointBatch, PointCloud

POINTS = [[1.5, -2.25, 3], [5000000.125, 5, -6e-3]]


def read(tmp_path, text, name="scan.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return io.read(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2.25,3\n5000000.125,5,-6e-3",
        "1.5, -2.25, 3,\r\n\r\n,,\r\n5000000.125, 5, -0.006,\r\n",
        "  1.5   -2.25 3\r5000000.125 5 -6E-3\r",
        "\ufeffX\tY\tZ\n1.5\t-2.25\t3\n5000000.125\t5\t-.006\n",
        "sep=;\nx;y;z\n1,5;-2,25;3\n5000000,125;5;-0,006\n",
        "1,5 -2,25 3\n5000000,125 5 -0,006\n",
        '"x","y","z"\n"1,5","-2,25","3"\n"5000000,125","5","-0,006"\n',
        "Z [m],x [m],Y [m]\n3,1.5,-2.25\n-0.006,5000000.125,5\n",
        "X (m) Y (m) Z (m)\n1.5 −2.25 3\n5000000.125 5 −0.006\n",
        "//Y,X,Z\n-2.25,1.5,3\n# a note, 1, 2, 3\n5,5000000.125,-0.006\n",
        "Scan 3 of hall 12, 2026\n2\n1.5 -2.25 3\n5000000.125 5 -0.006\n",
        "1\n1.5 -2.25 3\n1\n5000000.125 5 -0.006\n",
        "Northing,Easting,Elevation\n-2.25,1.5,3\n5,5000000.125,-0.006\n",
        "Relevé du quai\nx,y,z\n1.5,-2.25,3\n5000000.125,5,-0.006\n".encode("cp1252"),
    ],
)
def test_every_form_reads_as_the_clean_one(tmp_path, text):
    cloud = read(tmp_path, text)
    assert (cloud.points.tolist(), cloud.fields) == (POINTS, {})


def test_an_index_text_and_gaps_stay_fields_and_a_missing_coordinate_is_a_dropped_row(tmp_path):
    text = ',kind,R,G,B,x,y,z,Intensity\n0,"oak, old",255,0,51,1,2,3,\n'
    text += "1,ash,0,0,0,#N/A,2,3,7\n2,elm,0,0,0,4,5,6,9\n"
    cloud = read(tmp_path, text)
    assert (cloud.points.tolist(), cloud.dropped_rows.tolist()) == ([[1, 2, 3], [4, 5, 6]], [1])
    assert (
        cloud.fields["kind"].tolist() == ["oak, old", "elm"] and cloud.fields["intensity"][1] == 9
    )
    assert cloud.fields["color"][0].tolist() == pytest.approx([1, 0, 0.2])
    assert PointBatch.from_clouds([cloud]).channels.keys() == {"column_1", "color", "intensity"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 5.5 6 7\n2 5.1 6 7\n3 5.2 6 7\n", "first column .* columns="),
        ("a,b,c,d\n1,2,3,4\n", "columns a, b, c, d, but not x, y and z.* columns="),
        ("x,y,z\n1,5,2,5,3,5\n", "3 different names for 6 columns.* semicolons"),
        ("x,y,z,x\n1,2,3,4\n", "3 different names for 4 columns"),
        ("lon,lat,height\n8.5,47.3,400\n", "degrees"),
        ("1,234;2.5;3\n", "both '1,234' and '2.5'"),
        ("1 2 3\n\n4 5\n", "Line 3 .* has 2 values"),
        ("about 1,2,3\n4,5,6\n", "Line 1 .* 'about 1' as x"),
        ("x,y,z\n1,2,3\n#REF!,5,6\n", "Line 3 .* '#REF!' as x"),
        ("x,y,z\nabc,def,3\n4,5,6\n", "Line 2"),
        ("5\n1 2 3\n4 5 6\n", "announces 5 points, but holds 2"),
        ("x,y,z,kind\n1,2,3,a\n1,2,3,Total\n", "Line 3 .* sums up"),
        ("just some notes\n", "no line of three or more numbers"),
        ("1 2 3\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(tmp_path, text, message):
    with pytest.raises(PcsslError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("note", ["a;b", "a\tb", "a 1 2 b", "&amp;"])
def test_other_delimiters_within_text_lose_no_row(tmp_path, note):
    cloud = read(tmp_path, f"x,y,z,note\n1,2,3,{note}\n4,5,6,plain\n")
    assert cloud.fields["note"].tolist() == [note, "plain"]


def test_columns_settle_what_is_ambiguous(tmp_path):
    text = "1 5.5 6 7\n2 5.1 6 7\n3 5.2 6 7\n"
    assert read(tmp_path, text, columns="id x y z").points[0].tolist() == [5.5, 6, 7]
    with pytest.raises(PcsslError, match="do not fit"):
        read(tmp_path, text, columns="x y z")


def test_a_fields_name_cannot_become_a_formula(tmp_path):
    cloud = read(tmp_path, "x,y,z,=SUM(A1)\n1,2,3,4\n")
    io.write(tmp_path / "out.csv", PointCloud(cloud.points, cloud.fields))
    assert (tmp_path / "out.csv").read_text() == "x,y,z,_SUM_A1_\n1.0,2.0,3.0,4.0\n"
