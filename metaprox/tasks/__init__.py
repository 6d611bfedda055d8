"""Task sources: pytrees whose `sample(key)` draws an episode on the device."""

from metaprox.tasks.augmentation import Augmented, image_views
from metaprox.tasks.classes import class_tasks
from metaprox.tasks.meta_dataset import meta_dataset_tasks
from metaprox.tasks.mixture import Mixture
from metaprox.tasks.outliers import WithOutliers
from metaprox.tasks.pool import Pool
from metaprox.tasks.reshaping import SemiSupervised, Varied
from metaprox.tasks.sinusoids import Sinusoids
from metaprox.tasks.tables import table_tasks

__all__ = [
    "Augmented",
    "Mixture",
    "Pool",
    "SemiSupervised",
    "Sinusoids",
    "Varied",
    "WithOutliers",
    "class_tasks",
    "image_views",
    "meta_dataset_tasks",
    "table_tasks",
]
