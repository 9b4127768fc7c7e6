"""The kinds of this package."""

from core.models.latent.clusters.latent_line import LatentLineSpec
from core.models.latent.clusters.map_partition import MapPartitionSpec
from core.models.latent.hmm.spec import HmmSpec
from core.models.latent.mixture.dirichlet_spec import DirichletMixtureSpec
from core.models.latent.mixture.spec import MixtureSpec

KINDS = [HmmSpec, MixtureSpec, DirichletMixtureSpec, LatentLineSpec, MapPartitionSpec]
