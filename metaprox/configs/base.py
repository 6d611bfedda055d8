"""The keys that every config has, and their defaults.

`docs/config.md` is generated from the comments here and beside the other keys.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def base_config() -> ConfigDict:
    """A config without its dataset's and its method's own keys."""
    config = ConfigDict()
    config.seed = 0  # Initial parameters and training episodes; never the split or the tests.

    config.data = data = ConfigDict()
    data.name = ""  # The dataset, or your own tasks as `FILE.py:FUNCTION`.
    data.shots = 1  # Support rows per class, or per task without classes.
    data.min_shots = placeholder(int)  # Vary each class's shots, from this up to the shots.
    data.min_ways = placeholder(int)  # Vary each episode's ways, from this up to the ways.
    data.unlabelled = 0  # Further rows without labels in each episode, counted like shots.

    config.model = model = ConfigDict()
    model.name = "mlp"  # `mlp`, `conv4`, `resnet12`, `adapter`, or your own `FILE.py:FUNCTION`.
    model.encoder = placeholder(str)  # A pretrained model or its folder, to train on top of.
    model.tuned_blocks = 0  # How many of the encoder's last blocks to fine-tune.
    model.tuned_rate = 0.05  # How fast they learn, relative to the rest.
    model.widths = (40, 40)  # Units or channels of each layer or block.
    model.activation = "relu"  # Or `tanh`, `leaky_relu`, `gelu`, `silu`, `lwta`, `stochastic_lwta`.
    model.block_size = 2  # J, the LWTA units that compete.
    model.temperature = 0.67  # τ of the Gumbel-softmax.
    model.weights = "point"  # Or `gaussian`.
    model.initial_std = 0.0067  # Of Gaussian weights.
    model.kl = "none"  # The estimate of both KL terms: `none`, `closed_form` or `sampled`.
    model.winner_kl_weight = 1e-4  # The weight of the winners' KL, unless `kl` is `none`.
    model.weight_kl_weight = 1e-6  # The weight of the Gaussian weights' KL, likewise.
    model.downsample = "stride"  # `conv4`: `stride`, `max_pool` or `valid_max_pool`.
    model.depths = ()  # `conv4`: for each block, the residual layers that follow it.
    model.average_pool = False  # `conv4`: average the last feature map rather than flatten it.
    model.input_scaling = False  # `mlp`: start with a scale, shift and ReLU of each input.
    model.center = False  # Subtract the support set's mean feature before the head.
    model.feature_length = placeholder(float)  # Then scale the features to this length.
    model.zero_head = False  # Start the linear head at zero, unless the method makes its own.
    model.dtype = "float32"  # What the body computes in: `float32` or `bfloat16`.

    config.train = train = ConfigDict()
    train.steps = 1000  # Outer steps. Raising it extends a run, and 0 only tests.
    train.init_from = placeholder(str)  # A run folder to take the starting parameters from.
    train.frozen = placeholder(str)  # A regular expression of parameter paths not to train.
    train.callback = placeholder(str)  # `FILE.py:FUNCTION`, called with each logged row.
    train.tasks = 4  # Tasks per outer step.
    train.shots = placeholder(int)  # Shots in training; by default `data.shots`.
    train.queries = 5  # Queries in training, counted like shots.
    train.optimizer = "adam"  # Or `sgd`, `adamw`, `rms`, `momentum` or `muon`.
    train.learning_rate = 1e-3  # Its rate. For `minibatch_prox`, the product ηλ.
    train.weight_decay = 0.0  # Of `adamw` and `muon`.
    train.schedule = "cosine"  # How the rate falls to 0: `cosine`, `linear` or `constant`.
    train.clip_norm = placeholder(float)  # Clip the meta-gradient to this length.
    train.clip_value = placeholder(float)  # Clip each of its entries to ± this.
    train.log_every = 50  # Steps per row of metrics, and per chance to stop cleanly.
    train.validate_every = placeholder(int)  # By default a fifth of `steps`.
    train.validation_episodes = 200  # They choose the checkpoint and fit the calibration.
    train.checkpoint_every = placeholder(int)  # By default as often as validation.
    train.task_chunk = placeholder(int)  # Tasks per vmap; by default 1 on a CPU, else all.
    train.member_chunk = placeholder(int)  # Sweep members per vmap; by default what fits.
    train.devices = placeholder(int)  # Devices, or a CPU's cores; by default all that have work.

    config.eval = test = ConfigDict()
    test.episodes = 1000  # Test episodes.
    test.protocol = "support"  # Or `single_query` or `transductive`.
    test.shots = placeholder(int)  # By default `data.shots`.
    test.queries = 5  # Counted like shots.
    test.seed = 0  # Picks the validation and test episodes.
    test.steps = placeholder(int)  # Adaptation steps; by default `learner.test_steps`.
    test.samples = placeholder(int)  # B; by default `learner.samples`.
    test.curve_episodes = 100  # Episodes scored after each adaptation step; 0 for none.
    test.checkpoint = "best"  # `best` on validation, or `last`.
    return config
