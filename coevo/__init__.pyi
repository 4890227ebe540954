# The public names. `lazy_loader` reads this file at run time, and needs relative imports.

from .analysis.champion import Champion as Champion
from .analysis.scoring import score as score
from .api import build as build
from .api import compare as compare
from .api import diagnose as diagnose
from .api import load as load
from .api import merge as merge
from .api import parallel_env as parallel_env
from .api import start as start
from .api import train as train
from .core.reexports.credit import Fitness as Fitness
from .core.reexports.credit import Heuristic as Heuristic
from .core.reexports.credit import Influence as Influence
from .core.reexports.credit import Potential as Potential
from .core.reexports.credit import Rollout as Rollout
from .core.reexports.credit import SetRule as SetRule
from .core.reexports.domain import Agent as Agent
from .core.reexports.domain import Domain as Domain
from .core.reexports.domain import Landmark as Landmark
from .core.reexports.domain import Trajectory as Trajectory
from .core.reexports.errors import ContractError as ContractError
from .core.reexports.errors import InputError as InputError
from .core.reexports.rover import RoverDomain as RoverDomain
from .learners.protocol import Learner as Learner
from .learners.protocol import Trial as Trial
from .optimisers.protocol import Optimiser as Optimiser
from .policies.protocol import Policy as Policy
from .reports.results import Results as Results
from .reports.results import TrialsFailed as TrialsFailed
from .rollouts.conformance import check_domain as check_domain

__version__: str
__all__: list[str]
