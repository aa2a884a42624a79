from . import nn as nn
from . import operators as operators
from . import shapes as shapes
from . import signals as signals
from . import waves as waves
from . import zarr as zarr
from .api import blank as blank
from .api import fit as fit
from .api import fit_files as fit_files
from .api import solve as solve
from .config.models import register_model as register_model
from .errors import UndulaError as UndulaError
from .evaluation.comparison import compare as compare
from .evaluation.scoring import score as score
from .evaluation.viewing import export_html as export_html
from .evaluation.viewing import view as view
from .export.onnx import export_onnx as export_onnx
from .fields.dataset import Dataset as Dataset
from .fields.loading import open as open
from .fields.scenes.scene import Scene as Scene
from .fitting.driver import Interrupted as Interrupted
from .fitting.scattered import fit_points as fit_points
from .geometry.cameras import Camera as Camera
from .geometry.cameras import Lens as Lens
from .nn.field import Field as Field
from .nn.field import load as load

__version__: str
