from .api import fit as fit
from .api import fit_files as fit_files
from .errors import UndulaError as UndulaError
from .evaluation.comparison import compare as compare
from .evaluation.scoring import score as score
from .fields.field import Field as Field
from .fields.loading import load as load
from .fitting.driver import Interrupted as Interrupted
from .fitting.scattered import fit_points as fit_points

__version__: str
