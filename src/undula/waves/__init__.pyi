from .config import PRESETS as PRESETS
from .config import ModelConfig as ModelConfig
from .config import Resources as Resources
from .config import TrainingConfig as TrainingConfig
from .config import fine_tuning as fine_tuning
from .model import HiddenWaves as HiddenWaves
from .training.trainer import train as train
