from . import special as special
from .comparison.compare import compare as compare
from .comparison.procedures.clarke import clarke as clarke
from .comparison.procedures.least_squares import chi2_test as chi2_test
from .comparison.procedures.least_squares import critical_f as critical_f
from .comparison.procedures.least_squares import f_test as f_test
from .comparison.procedures.likelihood_ratio import lr_test as lr_test
from .comparison.procedures.shi import adjusted_vuong as adjusted_vuong
from .comparison.procedures.shi import shi as shi
from .comparison.procedures.variance import variance_test as variance_test
from .comparison.procedures.vuong import vuong as vuong
from .comparison.table import table as table
from .errors import InputError as InputError
from .games.strategic import Strategic as Strategic
from .games.tree import Leaf as Leaf
from .games.tree import Node as Node
from .inference.fit import Fit as Fit
from .models.binary import Logit as Logit
from .models.binary import Probit as Probit
from .models.curve import Curve as Curve
from .models.linear import Linear as Linear
from .models.selection import Selection as Selection
from .outline import Outline as Outline
from .study.paper import replicate as replicate
from .study.power import power as power
from .study.results import Study as Study

__version__: str
