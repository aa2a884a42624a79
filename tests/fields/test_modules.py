import pytest

import undula
from undula.storage.container import read_container, write_container


@pytest.fixture(scope="module")
def field(photo):
    return undula.fit(photo[:8, :8], preset="paper", model="siren", params=500, epochs=1)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        ("os.system", {}, "which this release lacks"),
        ("siren", {"hidden_layers": 10**9}, "hidden_layers is impossible"),
        ("siren", {"width": 10**9}, "width is impossible"),
        ("siren", {"width": 8192, "hidden_layers": 32}, "claims more numbers"),
        ("siren", {"first_frequency": "high"}, "cannot be read"),
        ("siren", {"first_frequency": 1e300}, "cannot be read"),
        ("siren", {"colour": 1}, "cannot be read"),
    ],
)
def test_a_file_with_an_impossible_network_is_refused(field, tmp_path, model, change, message):
    field.save(path := tmp_path / "a.und")
    container = read_container(path)
    container.header["networks"] = [[model, container.header["networks"][0][1] | change]]
    write_container(path, container)
    with pytest.raises(undula.UndulaError, match=message):
        undula.load(path)
