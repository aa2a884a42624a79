import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from undula.cli import main
from undula.fields.metrics import psnr
from undula.storage.container import read_container
from undula.waves import PRESETS, HiddenWaves
from undula.waves.latent import LatentImage

TINY = "--width 8 --blocks 1 --crop 1 --batch-size 2 --validations 1"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    pictures = {"cat": data.chelsea()[60:200:2, 100:300:2], "cup": data.coffee()[::5, ::5]}
    for name, picture in pictures.items():
        Image.fromarray(picture).save(f"photos/{name}.png")
    return pictures


@pytest.fixture
def waves(capsys):
    """Runs `undula waves ... --json`, and returns the objects that it prints."""

    def run(line):
        assert main(["waves", *line.split(), "--json"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def test_help_does_not_import_torch():
    script = (
        "import sys, contextlib, undula.cli\n"
        "with contextlib.suppress(SystemExit): undula.cli.main(['waves', 'train', '--help'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0
    assert "--map-size" in done.stdout


def test_no_bundled_model_waits_for_the_import_of_a_compiler(photos):
    script = (
        "import sys, undula.cli\n"
        "for flags in '', '--size 1kB', '--model small-1':\n"
        "    assert not undula.cli.main(f'waves encode photos/cat.png --force {flags}'.split())\n"
        "sys.exit('sympy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_encode_writes_beside_each_image(photos, waves):
    results = waves("encode photos/cat.png photos/cup.png")
    for result, (name, picture) in zip(results, photos.items(), strict=True):
        path = Path(f"photos/{name}.und")
        decoded = LatentImage.from_container(read_container(path)).decode(None)
        assert (result["output"], result["bytes"]) == (str(path), path.stat().st_size)
        assert result["psnr"] == pytest.approx(psnr(picture, decoded))


def test_encode_takes_folders_and_goes_on_past_a_bad_file(photos, capsys):
    Path("photos/more").mkdir()
    Path("photos/cup.png").rename("photos/more/cup.png")
    Path("photos/bad.png").write_text("damaged")
    Path("photos/table.csv").write_text("x,y")
    assert main(["waves", "encode", "photos", "-o", "out", "--latent-size", "2048"]) == 2
    assert "1 of 3 inputs failed: photos/bad.png" in capsys.readouterr().err
    assert {*Path("out").rglob("*.und")} == {Path("out/cat.und"), Path("out/more/cup.und")}
    assert LatentImage.load("out/cat.und").report["latent_size"] == 5 * 7 * 8


def test_a_size_or_a_psnr_brings_the_codec(photos, waves):
    (sized,) = waves("encode photos/cat.png --size 1kB")
    (graded,) = waves("encode photos/cup.png --psnr 29")
    assert 970 <= sized["bytes"] <= 1000
    assert 29 <= graded["psnr"] < 29.1
    assert main(["render", "photos/cup.und", "-o", "back.png"]) == 0
    with Image.open("back.png") as back:
        assert psnr(photos["cup"], np.asarray(back)) == pytest.approx(graded["psnr"])


def test_eval_takes_any_size(photos, waves):
    Path("photos/cup.png").unlink()
    (encoded,), (whole,) = waves("encode photos"), waves("eval photos --side whole")
    assert (whole["latent_size"], whole["psnr"]) == (encoded["latent_size"], encoded["psnr"])
    (result,) = waves("eval photos --side 41 --latent-size 2048 16384")
    assert [score["latent_size"] for score in result["scores"][:3]] == [9 * 8, 9 * 64, 9 * 8]


def test_a_bundled_model_is_fine_tuned(photos, waves):
    flags = "--latent-size 4096 --steps 2 --batch-size 1 --crop 1 --validations 1"
    (tuned,) = waves(f"train photos -o tuned --from sizes-1 {flags}")
    assert (tuned["latent_size"], tuned["steps"]) == (4096, 2)
    assert tuned["psnr"] > 24
    assert HiddenWaves.from_pretrained("tuned").config.budget == 16


def test_encode_is_repeatable_and_refines_on_request(photos, waves):
    (plain,) = waves("encode photos/cat.png -o a.und")
    waves("encode photos/cat.png -o b.und")
    assert Path("a.und").read_bytes() == Path("b.und").read_bytes()
    (refined,) = waves("encode photos/cat.png -o b.und --refine --force")
    assert refined["psnr"] > plain["psnr"]


def test_a_trained_model_serves_the_other_actions(photos, waves):
    (trained,) = waves(f"train photos -o <b>model --epochs 2 --speeds real --paths 3 {TINY}")
    model = HiddenWaves.from_pretrained("<b>model")
    assert model.config == replace(PRESETS["small"][0], speeds="real", paths=3, width=8, blocks=1)

    (encoded,) = waves("encode photos/cat.png --model <b>model")
    (scored,) = waves("eval photos --model <b>model --model small-1 --no-baselines")
    (inspected,) = waves(
        "inspect --model <b>model -o report --images photos/cat.png photos/cup.png"
    )

    assert encoded["model_hash"] == inspected["model_hash"] == model.fingerprint()
    assert [score["latent_size"] for score in scored["scores"]] == [trained["latent_size"], 8192]
    page = Path("report/index.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;model" in page
    assert "<b>" not in page
    assert page.count("Path 3, from row") == 2


def test_eval_puts_the_bundled_model_above_the_baselines_of_its_size(photos, waves):
    Path("photos/cup.png").write_text("damaged")
    Image.fromarray(data.astronaut()).save("photos/cat.png")
    (result,) = waves("eval photos")
    assert (result["images"], result["skipped"], result["latent_size"]) == (1, 1, 8192)
    assert len(result["scores"]) == 15
    rivals = [score for score in result["scores"][1:] if score["latent_size"] <= 12288]
    assert result["psnr"] > max(score["psnr"] for score in rivals)


def test_inspect_needs_only_a_folder(photos, waves):
    (result,) = waves("inspect -o report")
    stored = json.loads(Path("report/results.json").read_text())
    assert stored["quadrants"] == result["quadrants"]
    assert [len(quadrant["speeds"]) for quadrant in stored["quadrants"].values()] == [192] * 4
    assert main(["waves", "inspect", "-o", "report"]) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("encode nothing.png", "does not exist"),
        ("encode photos/cat.png -o taken.und", "--force"),
        ("encode photos/cat.png -o photos/cat.png --force", "does not end in .und"),
        ("encode photos/cat.png photos/cup.png -o a.und", "give a folder with -o"),
        ("encode photos/cat.png photos/cat.jpg", "would both be saved"),
        ("encode photos/cat.png --refine-steps -1", "0 or more"),
        ("encode photos/cat.png --model photos", "not a model"),
        ("encode photos/cat.png --threads 0", "at least 1"),
        ("encode photos --latent-size 1000", "a multiple of 256"),
        ("encode photos --model small-1 --psnr 30", "Only a codec"),
        ("encode photos --size 2kB --psnr 30", "not allowed with"),
        ("eval photos --side 0", "1 to 8192"),
        ("eval photos --side whole --train-data photos", "one size"),
        ("train photos -o model --from sizes-1 --width 8", "keeps its architecture"),
        ("train photos -o model --latent-size 2048", "--from"),
        ("eval taken.und", "No images"),
        ("train photos -o taken.und", "cannot be made"),
        ("train photos -o model --paths 0", "at least 1"),
        ("train photos -o model --steps 5 --epochs 5", "exactly one"),
        ("train photos -o model --preset paper --map-size 8", "no decoder"),
    ],
)
def test_a_mistake_gets_one_sentence(photos, capsys, line, message):
    Path("taken.und").write_text("kept")
    assert main(["waves", *line.split()]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert Path("taken.und").read_text() == "kept"
