"""Results go to disk and come back whole, and those of earlier releases still open."""

import arviz as az
import numpy as np
import pytest
import xarray as xr

import pymc_postbayes as pb
from pymc_postbayes._host import PYMC6
from tests.storage.kinds import FILES, KINDS, X, Y, model


def groups(result):
    names = result.children if PYMC6 else result.groups()
    return {name: result[name].to_dataset() if PYMC6 else result[name] for name in names}


@pytest.mark.parametrize("kind", KINDS)
def test_netcdf_and_zarr(kind, tmp_path):
    result = KINDS[kind]()
    result.to_netcdf(path := str(tmp_path / "result.nc"), engine="h5netcdf")
    # ArviZ 0.23 cannot write to Zarr 3 itself.
    xr.DataTree.from_dict(groups(result)).to_zarr(tmp_path / "result.zarr", consolidated=False)
    from_zarr = xr.open_datatree(tmp_path / "result.zarr", engine="zarr", consolidated=False)
    for stored in (az.from_netcdf(path), from_zarr if PYMC6 else az.from_datatree(from_zarr)):
        assert groups(stored).keys() == groups(result).keys()
        for name, group in groups(result).items():
            xr.testing.assert_identical(groups(stored)[name], group)


@pytest.mark.parametrize("path", sorted(FILES.glob("*.nc")), ids=lambda path: path.stem)
def test_a_stored_result_can_be_summarised_and_scored(path):
    kind, version = path.stem.rsplit("-", 1)
    stored = {"stored": az.from_netcdf(str(path))}
    assert np.isfinite(pb.summary(stored, kind="stats")["mean"]).all()
    assert pb.settings(stored["stored"])["format_version"] == int(version)
    # The noise is a sine, whose sd is 0.71; a Normal forecast of that sd has a CRPS of 0.4.
    blind = kind in ("statistics", "quantiles")
    expected = np.abs(Y[:, None] - Y).mean() / 2 if blind else np.std(Y - X) / np.sqrt(np.pi)
    assert pb.compare(stored, model=model())["crps"].item() == pytest.approx(expected, rel=0.25)


def test_every_kind_has_a_stored_file():
    assert {path.stem.rsplit("-", 1)[0] for path in FILES.glob("*.nc")} == set(KINDS)


def test_settings_are_read_back():
    found = pb.settings(az.from_netcdf(str(FILES / "generalized-1.nc")))["y"]
    assert (found["loss"], found["route"]) == (pb.MMD(outliers=0.25), "closed form")
    assert pb.settings(az.from_netcdf(str(FILES / "bootstrap-1.nc")))["loss"] == pb.Energy()
