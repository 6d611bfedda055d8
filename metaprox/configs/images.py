"""What the presets of all image datasets share."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from metaprox.configs.methods import METHODS
from metaprox.configs.settings import Settings, model, train


def add_class_keys(config: ConfigDict) -> None:
    """Adds the keys of any dataset of classes."""
    data = config.data
    data.path = placeholder(str)  # The folder, archive or table.
    data.ways = 5  # Classes per episode.
    data.split_seed = 0  # Picks held-out classes or tasks, where no paper or folder does.
    data.stream = placeholder(bool)  # Keep inputs on the host; by default if they do not fit.
    config.train.ways = placeholder(int)  # Ways in training; by default `data.ways`.
    config.train.validation_ways = placeholder(int)  # The most, if validation has few classes.
    config.eval.ways = placeholder(int)  # By default `data.ways`.


def add_image_keys(config: ConfigDict) -> None:
    """Adds the keys of image classification."""
    add_class_keys(config)
    data = config.data
    data.split = placeholder(str)  # Omniglot: `vinyals` or `lake`.
    data.image_size = placeholder(int)  # The side that images are resized to.
    data.channels = placeholder(int)  # 1 or 3.
    data.invert = placeholder(bool)  # Make dark ink bright.
    data.channel_order = placeholder(str)  # The ImageNet subsets: `rgb` or `bgr`.
    data.outliers = 0.0  # The fraction of all-zero images added to each training class.
    data.drop_copies = False  # Use equal images of a class once. On for `images` and `tfds/`.
    data.within_alphabet = False  # Take an episode's classes from one alphabet or parent folder.
    data.mix = ()  # Further datasets to train on, each `NAME` or `NAME=PATH`.
    data.mix_weights = ()  # Each one's share of the episodes, `data.name` first; by default equal.

    config.eval.turn = False  # Average predictions over the four quarter turns of the episode.
    config.eval.flip = False  # And over its mirror image.
    config.eval.shift = 0  # And over moves by so many pixels towards each corner.

    config.augment = augment = ConfigDict()
    augment.rotated_classes = False  # Train on each quarter turn as a class of its own.
    augment.mirrored_classes = False  # And on each mirror image.
    augment.shift = 0  # The most pixels to move a training image by.
    augment.flip = False  # Mirror half of the training images.
    augment.jitter = placeholder(float)  # The size of random rotations, shears and stretches.
    augment.color = placeholder(float)  # The size of random changes to brightness and colour.


def classification(name: str, ways: int, shots: int, *, train_ways: int = 20) -> Settings:
    """A method's settings that run in minutes on one core, for a network of about 128 features."""
    method = METHODS[name]
    # Training on more ways than are tested makes each image teach more.
    episodes = method.episodes(max(ways, train_ways), shots)
    shared = model(center=True, zero_head=True) | train(learning_rate=5e-3)
    return {**shared, **episodes, **method.classification}
