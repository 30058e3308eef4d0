"""HDF5 that points to other files, NetCDF's conventions, and the layouts of CT scans."""

import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import inr_cli
from inr_cli import InputError
from inr_cli.formats.scans import Selection, read_scan
from inr_cli.formats.volumes import read_volume, write_volume

RAMP = (100 + np.indices((4, 6, 8)).sum(0)).astype("f4")
DEGREES = np.arange(0, 180, 45.0)


def write(path, **datasets):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a") as file:
        for name, value in datasets.items():
            file[name] = value
    return path


def virtual(path, *sources):
    layout = h5py.VirtualLayout((4 * len(sources), 6, 8), "f4")
    for k, source in enumerate(sources):
        layout[4 * k : 4 * k + 4] = h5py.VirtualSource(source, "data", RAMP.shape)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    return path


def linked(path, source):
    return write(path, data=h5py.SoftLink("/raw"), raw=h5py.ExternalLink(source, "data"))


@pytest.mark.parametrize("pointing", [virtual, linked])
def test_a_file_under_the_folder_is_followed_and_hashed(tmp_path, pointing):
    master, ids = pointing(tmp_path / "a.h5", "raw/b.h5"), set()
    for level in (0, 800):
        (tmp_path / "raw" / "b.h5").unlink(missing_ok=True)
        write(tmp_path / "raw" / "b.h5", data=RAMP + level)
        run = inr_cli.fit("volume", master, steps=2, save=False)
        assert abs(run.load().render().mean() - RAMP.mean() - level) < 1
        ids.add(run.report["id"])
    assert len(ids) == 2


@pytest.mark.parametrize("pointing", [virtual, linked])
def test_a_file_that_is_missing_or_outside_is_named(tmp_path, pointing):
    outside = write(tmp_path / "b.h5", data=RAMP)
    with pytest.raises(InputError, match=r"links to gone\.h5, which is missing"):
        read_volume(pointing(tmp_path / "in" / "a.h5", "gone.h5"))
    pointing(tmp_path / "in" / "between.h5", "../b.h5")
    for k, name in enumerate(["../b.h5", str(outside), "between.h5"]):
        with pytest.raises(InputError, match=r"b\.h5, outside its own folder"):
            read_volume(pointing(tmp_path / "in" / f"{k}.h5", name))


def test_a_source_that_is_too_short_and_raw_storage_are_refused(tmp_path):
    write(tmp_path / "b.h5", data=RAMP[:3])
    with pytest.raises(InputError, match=r"more values from b\.h5"):
        read_volume(virtual(tmp_path / "a.h5", "b.h5"))
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.create_dataset("data", data=RAMP, external=[(tmp_path / "bytes", 0, RAMP.nbytes)])
    with pytest.raises(InputError, match=r"raw bytes in .*bytes"):
        read_volume(tmp_path / "c.h5")


def test_a_broken_link_that_is_not_needed_does_no_harm(tmp_path):
    path = write(tmp_path / "a.h5", data=RAMP, log=h5py.ExternalLink("gone.h5", "/"))
    np.testing.assert_array_equal(read_volume(path, key="/data").array, RAMP)
    np.testing.assert_array_equal(read_volume(path).array, RAMP)


def test_chunks_that_were_never_written_are_counted(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", RAMP.shape, "f4", chunks=(1, 6, 8))[:3] = RAMP[:3]
    assert read_volume(tmp_path / "a.h5").notes[0].startswith("25% of 'data'")


def test_bitshuffle_is_read_or_its_extra_is_named(tmp_path):
    """In new processes, since a filter stays registered."""
    stored = np.arange(256, dtype="<u2")
    planes = np.unpackbits(stored.view("u1").reshape(-1, 2), 1, bitorder="little").T
    packing = {"compression": 32008, "compression_opts": (0, 4, 2, 0, 0), "chunks": (4, 8, 8)}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", (4, 8, 8), "u2", allow_unknown_filter=True, **packing)
        data.id.write_direct_chunk((0, 0, 0), np.packbits(planes, 1, bitorder="little").tobytes())
    script = "from inr_cli.formats.volumes import *; print(read_volume(Path('a.h5')).array[3, 7])"

    def run(start):
        words = [sys.executable, "-c", start + script]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    assert run("").stdout.strip() == str(stored[-8:])
    assert "'tomography' extra" in run("import sys; sys.modules['hdf5plugin'] = None; ").stderr


def netcdf(path, stored, kind="NETCDF4", **attributes):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        names = [file.createDimension(f"d{k}", n).name for k, n in enumerate(stored.shape)]
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("u", stored.dtype, names, fill_value=fill)
        variable[:] = stored
        variable.setncatts(attributes)
    return path


LEVELS = st.integers(-5, 5).map(np.int16)


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "_FillValue": LEVELS,
            "missing_value": LEVELS | st.just(np.int16([2, 4])),
            "valid_min": LEVELS,
            "valid_max": LEVELS,
            "valid_range": st.just(np.int16([1, 3])),
            "scale_factor": st.sampled_from([0.01, -2.0, np.float32(0.5)]),
            "add_offset": st.sampled_from([273.15, 1e7]),
        },
    )
)
def test_packing_and_validity_agree_with_the_library(tmp_path_factory, attributes):
    stored = np.int16([*range(-6, 7), -32767])  # the last is the type's default fill value
    assume(attributes.get("valid_min", -5) <= attributes.get("valid_max", 5))
    path = netcdf(tmp_path_factory.mktemp("a") / "a.nc", stored, **attributes)
    with netCDF4.Dataset(path) as file:
        wanted = file["u"][:].astype(float).filled(np.nan)
    np.testing.assert_allclose(read_volume(path).array, wanted, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("stored", "attributes", "wanted"),
    [
        (np.float32([1, 1e20]), {"missing_value": np.float64(1e20)}, [1, np.nan]),
        (np.float32([0.1, 0.05]), {"valid_min": np.float64(0.1)}, [0.1, np.nan]),
        (np.int8([-2, -1]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [254, np.nan]),
        (np.int16([5, 9]), {"add_offset": 200.0, "valid_range": [185.0, 207]}, [205, np.nan]),
    ],
)
def test_attributes_of_another_type_than_the_data(tmp_path, stored, attributes, wanted):
    found = read_volume(netcdf(tmp_path / "a.nc", stored, "NETCDF3_CLASSIC", **attributes))
    np.testing.assert_allclose(found.array, wanted, 1e-7)


def test_a_classic_file_that_lacks_its_last_values_gives_no_zeros(tmp_path):
    path = netcdf(tmp_path / "a.nc", RAMP, "NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="cut off"):
        read_volume(path)


def test_a_slice_keeps_its_level_and_what_cannot_follow_is_named(tmp_path):
    path = netcdf(tmp_path / "a.nc", RAMP, coordinates="lat")
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("d0", "f4", ["d0"])[:] = 1000, 850, 500, 200
        file.createVariable("lat", "f4", ["d0", "d1", "d2"])[:] = 0
    run = inr_cli.fit("volume", path, steps=2, save=False)
    assert "lat are not kept" in str(run.report["warnings"])
    run.load().render_to(tmp_path / "b.nc", slice={"z": 1.5})
    with netCDF4.Dataset(tmp_path / "b.nc") as file:
        assert file["u"].dimensions == ("d1", "d2") and file[file["u"].coordinates][:] == 675


def nxtomo(path, entry="entry", degrees=DEGREES, **more):
    items = {
        "instrument/detector/data": np.concatenate([2 * RAMP[:1], RAMP]),
        "instrument/detector/image_key": [1, 0, 0, 0, 0],
        "sample/rotation_angle": [0, *degrees],
        "data/data": h5py.SoftLink(f"/{entry}/instrument/detector/data"),
    }
    return write(path, **{f"{entry}/{name}": value for name, value in (items | more).items()})


def test_an_nxtomo_entry_has_its_own_geometry(tmp_path):
    nxtomo(tmp_path / "a.nx", "entry0", **{"instrument/detector/x_pixel_size": 3.0})
    path = nxtomo(tmp_path / "a.nx", "entry1", -DEGREES)
    for key in ("/entry1/instrument/detector/data", "entry1/data/data"):
        scan = read_scan(path, Selection(key=key))
        assert scan.angles.tolist() == (-DEGREES).tolist() and scan.scalars == {}
    with pytest.raises(InputError, match=r"entry0/.*entry1/.*--key"):
        read_scan(path, Selection())


def test_only_nxtomos_own_paths_are_read(tmp_path):
    strays = {"instrument/slit/centre": 2.5, "sample/theta": [9.0] * 5, "instrument/dark": RAMP[0]}
    scan = read_scan(nxtomo(tmp_path / "a.nx", **strays), Selection())
    assert scan.scalars == {} and scan.dark is None and scan.angles.tolist() == DEGREES.tolist()
    own = {"instrument/detector/x_rotation_axis_pixel_position": 3.5}
    own |= {"instrument/detector/x_flipped": True, "sample/x_translation": [9, 0, 0, 0, 0]}
    scan = read_scan(nxtomo(tmp_path / "b.nx", **own), Selection())
    assert scan.scalars == {"center": 3.5} and len(scan.notes) == 1 and "mirrored" in scan.notes[0]


def test_nxtomos_frames_may_be_behind_a_link(tmp_path):
    path = nxtomo(tmp_path / "a.nx", **{"instrument/detector/data": h5py.ExternalLink("b.h5", "x")})
    with pytest.raises(InputError, match=r"links to b\.h5, which is missing"):
        read_scan(path, Selection())
    write(tmp_path / "b.h5", x=np.concatenate([2 * RAMP[:1], RAMP]))
    np.testing.assert_array_equal(read_scan(path, Selection("all")).data, RAMP)


LENS = "measurement/instrument/detection_system/objective"


@pytest.mark.parametrize(
    ("more", "dataset"),
    [
        ({f"{LENS}/resolution": [0.65], f"{LENS}/magnification": [10]}, "objective/resolution"),
        ({f"{LENS}/resolution": [0], f"{LENS}/magnification": [10]}, "objective/magnification"),
        ({f"{LENS}/magnification": "10x"}, "objective/magnification"),
        ({"measurement/instrument/objective_1/magnification": 10}, "objective_1/magnification"),
        ({"measurement/instrument/detector/actual_pixel_size_x": 0.65}, "actual_pixel_size_x"),
    ],
)
def test_data_exchange_gives_the_pixel_at_the_sample(inrfit, tmp_path, more, dataset):
    bins = np.arange(32) - 15.5 - 6 * np.cos(np.radians(np.arange(0, 180, 6)))[:, None]
    items = {"exchange/data": np.sqrt(np.maximum(25 - bins**2, 0))[:, None]}
    items |= {"exchange/theta": np.arange(0, 180, 6), "measurement/instrument/slit/center": 2}
    write(tmp_path / "a.h5", **items, **more, **{"measurement/instrument/detector/pixel_size": 6.5})
    scan = inrfit("ct", "a.h5", "--preview", "--json", "--out", "a.png").report["scan"]
    assert scan["picture"]["pixel"] == pytest.approx(0.65) and abs(scan["center"] - 15.5) < 0.2
    assert scan["pixel_size"]["dataset"].endswith(dataset)


def test_a_last_dimension_of_channels_leaves_no_coordinate_behind(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, length in (("n", 5), ("band", 2)):
            file.createVariable(name, "f8", [file.createDimension(name, length).name])[:] = range(
                7, 7 + length
            )
        file.createVariable("u", "f4", ["n", "n", "band"])[:] = 1
    write_volume(tmp_path / "b.nc", read_volume(tmp_path / "a.nc", channels=True))
    with netCDF4.Dataset(tmp_path / "b.nc") as file:
        assert file["u"].shape == (5, 5, 2) and "band" not in file.variables
        assert [file[name][0] for name in file["u"].dimensions[:2]] == [7, 7]
