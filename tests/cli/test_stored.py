"""Hidden Waves files in the commands that they share with fields."""

import numpy as np
import pytest
import soundfile
from PIL import Image

import undula


def test_an_encoded_image_is_described_decoded_and_scored(cli, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo[:50, :70]).save("a.png")
    (encoded,) = cli("waves", "encode", "a.png", "--json").results
    assert cli("render", "a.und", "-o", "b.png").status == 0
    for command in (["info", "a.und"], ["score", "a.png", "a.und"], ["score", "a.png", "b.png"]):
        assert cli(*command, "--json").results[0]["psnr"] == pytest.approx(encoded["psnr"])
    assert "Hidden Waves" in cli("info", "a.und").out
    assert "own size" in cli("render", "a.und", "-o", "c.png", "--scale", 2).err
    assert "--force" in cli("fit", "a.png").err
    with pytest.raises(undula.UndulaError, match="Hidden Waves"):
        undula.load("a.und")


def test_sounds_on_different_scales_are_not_scored(cli, tmp_path):
    for subtype in ("FLOAT", "PCM_16"):
        soundfile.write(tmp_path / f"{subtype}.wav", np.sin(np.arange(99)) / 2, 8000, subtype)
    assert "scales" in cli("score", tmp_path / "FLOAT.wav", tmp_path / "PCM_16.wav").err
