"""Draw the manual's picture: photos, the bundled model's result, and the whole-image DCT's.

python benchmarks/waves_pictures.py docs/images/waves-reconstructions.jpg
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from undula.signals import from_array
from undula.waves import HiddenWaves
from undula.waves.baselines import WholeImageDct, natural_energy
from undula.waves.latent import LatentImage
from undula.waves.pixels import centre_square


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output

    model = HiddenWaves.from_pretrained()
    dct = WholeImageDct(natural_energy(256, 256), [model.config.latent_size(256, 256)])
    columns = []
    for photo in (data.astronaut(), data.coffee(), data.chelsea()):
        square = centre_square(photo, 256)
        waves = LatentImage.encode(from_array(square), model).decode_with(model)
        linear = next(dct(np.moveaxis(square, -1, 0).astype(float))).planes
        columns.append(np.vstack([square, waves, np.moveaxis(linear, 0, -1).round().clip(0, 255)]))
    Image.fromarray(np.hstack(columns).astype(np.uint8)).save(output, quality=95, subsampling=0)


if __name__ == "__main__":
    main()
