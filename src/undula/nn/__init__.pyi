from .ffn import FFN as FFN
from .fkan import FKAN as FKAN
from .fkan import FourierKANLayer as FourierKANLayer
from .incode import INCODE as INCODE
from .registry import MODELS as MODELS
from .siren import SIREN as SIREN
from .wire import WIRE as WIRE
