"""Every file in some folders through `fit` with no options, and back into its own format.

python benchmarks/files.py DATA/formats DATA/volumes DATA/audio
"""

import sys
import tempfile
import time
from pathlib import Path

import undula
from undula import signals
from undula.fields.grids import View, format_shape
from undula.fields.metrics import psnr
from undula.fitting.batch import find_inputs

print("| file | samples | reached | PSNR | as written | parameters | seconds |")
print("| --- " * 7 + "|")
for path in find_inputs([Path(folder) for folder in sys.argv[1:]]):
    with tempfile.TemporaryDirectory() as folder:
        stored, back, start = Path(folder, "a.und"), Path(folder, path.name), time.perf_counter()
        undula.fit(path).save(stored)
        seconds, field = time.perf_counter() - start, undula.load(stored)
        field.export(back, View())
        source, written = signals.read(path), signals.read(back)
    size = f"{format_shape(source.samples.shape)} {source.samples.dtype}"
    scores = field.report["psnr"], psnr(source.samples, written.samples)
    cells = [path.name, size, str(field.report["reached"])]
    cells += [f"{score:.2f}" if score else "exact" for score in scores]
    print("|", " | ".join(cells), f"| {field.parameter_count:,} | {seconds:.1f} |", flush=True)
