"""pcssl's files, as other programs need them."""

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
from shapes import sphere

from pcssl import io
from pcssl.structures import PointCloud

MAP = np.array([500_000, 5_000_000, 300])


def test_pcd_and_ply_hold_what_pcl_and_open3d_read(tmp_path, log):
    colors = np.float32([[0.123456, 0.5, 1]] * 50)
    fields = {"color": colors, "normal": sphere(50)}
    for offset, kind in ((0, "f4"), (900, "f4"), (MAP, "f8")):
        io.write(tmp_path / "a.pcd", PointCloud(sphere(50) + offset, fields))
        stored = pypcd4.PointCloud.from_path(tmp_path / "a.pcd").pc_data
        assert stored["x"].dtype == kind and stored["normal_x"].dtype == "f4"
        assert ("double coordinates" in log.text) == (kind == "f8")
        assert pypcd4.PointCloud.decode_rgb(stored["rgb"].copy())[0].tolist() == [31, 128, 255]
    io.write(tmp_path / "a.ply", PointCloud(sphere(50), fields))
    ply = plyfile.PlyData.read(tmp_path / "a.ply", mmap=False)
    assert ply["vertex"]["red"].dtype == np.uint8 and ply["vertex"]["red"][0] == 31
    assert (io.read(tmp_path / "a.ply").fields["color"] == colors).all()
    ply["vertex"]["red"] = 255  # as another program would recolour it
    ply.write(tmp_path / "b.ply")
    assert io.read(tmp_path / "b.ply").fields["color"][0, 0] == 1


@pytest.mark.parametrize("name", ["scalar_Classification", "Classification", "class"])
def test_a_new_las_file_is_valid_and_uses_the_standard_dimensions(tmp_path, name):
    fields = {name: np.float32([2, 6, 64]), "GpsTime": np.array([1.5, 2, 3])}
    io.write(tmp_path / "a.las", PointCloud(np.eye(3), fields))
    data = laspy.read(tmp_path / "a.las")
    assert data.header.global_encoding.wkt and not list(data.point_format.extra_dimensions)
    assert list(data.classification) == [2, 6, 64] and list(data.gps_time) == [1.5, 2, 3]
    assert list(data.return_number) == list(data.number_of_returns) == [1, 1, 1]
    assert data.header.number_of_points_by_return[0] == 3
    io.write(tmp_path / "a.las", PointCloud(np.eye(3), {"intensity": np.array([0, 0.2, 1])}))
    assert list(laspy.read(tmp_path / "a.las").intensity) == [0, 13107, 65535]
