import re

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import clusterbf as cbf
from clusterbf.store.file import check_destination
from clusterbf.version import __version__
from tests.builders import ROOT, fit, table


@pytest.fixture(scope="module")
def data():
    return table().rename(columns={"x1": "größe / m²", "x2": "a b"})


@pytest.fixture(scope="module")
def result(data):
    return fit(data, prior=["robust", "bric"], model_prior=["uniform", {"a b": 0.9}], top=6)


@pytest.fixture(scope="module")
def saved_bytes(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("saved") / "run.h5")
    return path.read_bytes()


@pytest.fixture
def path(saved_bytes, tmp_path):
    """A copy of the saved result, which the test may damage."""
    (tmp_path / "run.h5").write_bytes(saved_bytes)
    return tmp_path / "run.h5"


def test_the_file_alone_answers_everything(result, data, tmp_path):
    result.save(path := tmp_path / "run.h5")
    loaded = cbf.load(str(path))
    assert loaded.to_dict() == result.to_dict()
    assert loaded.summary() == result.summary()
    assert_frame_equal(loaded.predict(data, count=200), result.predict(data, count=200))
    assert [each.name for each in path.parent.iterdir()] == ["run.h5"]


def test_the_pair_shown_is_saved(result, path):
    seen = result.under("bric", "beta-binomial(2, 3)")
    seen.save(path)
    assert cbf.load(path).to_dict() == seen.to_dict()


def test_plain_h5py_reads_the_final_numbers(result, path):
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 3
        assert file.attrs["package_version"].decode() == __version__
        assert file.attrs["data_fingerprint"].decode() == result.to_dict()["data_fingerprint"]
        assert file["settings/formula"].asstr()[()] == "y ~ ."
        terms = file["terms"].asstr()[:]
        assert tuple(terms) == result.terms
        assert list(file["columns"].asstr()[:]) == list(result.coefficients.index)
        for i, pair in enumerate(result.pairs):
            group, seen = file[f"posteriors/{i}"], result.under(*pair)
            assert (group["prior"].asstr()[()], group["model_prior"].asstr()[()]) == pair
            assert_array_equal(group["inclusion"], seen.inclusion)
            assert_array_equal(group["dimension"], seen.dimension)
            assert_array_equal(group["top/probability"], seen.top_models["probability"])
            assert_array_equal(group["coefficients/sd"], seen.coefficients["sd"])
            held = [tuple(terms[row == 1]) for row in group["top/included"]]
            assert held == seen.top_models["terms"].tolist()


def test_it_holds_only_numbers_and_text(path):
    found = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: found.append(getattr(item, "dtype", None)))
    kinds = [kind for kind in found if kind is not None]
    assert kinds
    assert all(kind.kind in "bif" or h5py.check_string_dtype(kind) for kind in kinds)


def test_another_analysis_is_replaced_only_by_force(result, path):
    other, before = fit(table(seed=1)), path.read_bytes()
    with pytest.raises(cbf.InputError, match=r"other data or settings.*--force"):
        other.save(path)
    assert path.read_bytes() == before
    result.save(path)
    other.save(path, force=True)
    assert cbf.load(path).to_dict() == other.to_dict()


def test_a_file_that_is_no_result_is_not_replaced(result, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("y,x\n1,2\n")
    with pytest.raises(cbf.InputError, match=r"not a result.*--force"):
        result.save(path)
    assert path.read_text() == "y,x\n1,2\n"


@pytest.mark.parametrize("name", ["missing/run.h5", ".", "run.h5/inside.h5", "x" * 300])
def test_a_destination_that_cannot_be_written(path, name):
    with pytest.raises(cbf.InputError, match="Can't write"):
        check_destination(path.parent / name, "", force=True)


def test_files_that_cannot_be_loaded_say_why(path, tmp_path):
    with pytest.raises(cbf.InputError, match="No such file"):
        cbf.load(tmp_path / "absent.h5")
    h5py.File(tmp_path / "other.h5", "w").close()
    with pytest.raises(cbf.InputError, match=r"other\.h5 is not a clusterbf result"):
        cbf.load(tmp_path / "other.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(cbf.InputError, match=r"format version 4.*Upgrade"):
        cbf.load(path)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_noticed(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(cbf.InputError, match="damaged"):
        cbf.load(path)


def test_it_has_no_heap_of_text_which_hdf5_could_read_without_end(path):
    assert b"GCOL" not in path.read_bytes()


@pytest.mark.parametrize("step", [20, pytest.param(1, marks=pytest.mark.slow)])
def test_the_checksum_covers_every_dataset_and_label(data, tmp_path, step):
    """One pair of priors has every kind of dataset, in a file that is quicker to read."""
    fit(data, model_prior={"a b": 0.9}, top=6).save(path := tmp_path / "run.h5")
    content, names = path.read_bytes(), []
    with h5py.File(path) as file:
        file.visititems(lambda name, item: names.append(name) if getattr(item, "size", 0) else None)
    by_kind = {re.sub(r"\d+", "", name): name for name in names}
    assert len(by_kind) > 90
    for name in [
        *list(by_kind.values())[::step],
        "package_version",
        "fingerprint",
        "data_fingerprint",
    ]:
        path.write_bytes(content)
        with h5py.File(path, "r+") as file:
            if name in file.attrs:
                file.attrs[name] = np.bytes_("?")
            else:
                file[name][...] = b"?" if file[name].dtype.kind == "S" else 77
        with pytest.raises(cbf.InputError, match="damaged"):
            cbf.load(path)


def test_a_user_s_own_additions_do_no_harm(result, path):
    with h5py.File(path, "r+") as file:
        file["remarks"], file.attrs["author"] = "for the appendix", "me"
        file["posteriors/0/mine"], file["state/problem/priors/note"] = [1.0, 2.0], "checked"
    assert cbf.load(path).to_dict() == result.to_dict()


def test_the_documentation_names_every_dataset(path):
    page, names = (ROOT / "docs/reference/file-format.md").read_text(), []
    with h5py.File(path) as file:
        file.visit(names.append)
        names += file.attrs
    words = {word for code in re.findall(r"`([\w/]+)`", page) for word in code.split("/")}
    assert {word for name in names for word in name.split("/") if not word.isdecimal()} <= words


def test_a_changed_byte_is_noticed_in_arrays_numbers_and_text(result, path):
    content = path.read_bytes()
    with h5py.File(path) as file:
        places = [
            file["state/walk/sums/inclusion"].id.get_chunk_info(0).byte_offset + 60,
            file["state/problem/regression/n"].id.get_offset(),
            content.rindex("größe".encode()),
        ]
    for place in places:
        changed = np.frombuffer(content, np.uint8).copy()
        changed[place] ^= 1
        path.write_bytes(changed.tobytes())
        with pytest.raises(cbf.InputError, match="damaged"):
            cbf.load(path)
