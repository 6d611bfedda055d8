"""The keys of every run, and those that a sort of data adds. A method's are in `methods.py`."""

from metaprox.configs.key import (
    FRACTION,
    INT32,
    NOT_NEGATIVE,
    SEVERAL,
    Key,
    Role,
    Rule,
    one_of,
    when,
)
from metaprox.configs.settings import section

OPTIMIZERS = ("sgd", "adam", "adamw", "rms", "momentum")
_ACTIVATIONS = ("relu", "tanh", "leaky_relu", "gelu", "silu", "lwta", "stochastic_lwta")
_WIDTHS = Rule("positive whole numbers", lambda xs: all(type(x) is int and x > 0 for x in xs))
_DEPTHS = Rule("whole numbers from 0", lambda xs: all(type(x) is int and x >= 0 for x in xs))
_CURVE = Rule("0, or at least 2", lambda x: x == 0 or x >= 2)
_CONV4 = when("model.name", one_of("conv4"))
_BY_CLASS = when("data.task_column", Rule("unset", lambda column: not column))
_WITH_KL = when("model.kl", one_of("closed_form", "sampled"))
# Such a key says only where or how fast the work is done.
_PLACING = Role.RESUMABLE | Role.INCIDENTAL

_DATA = {
    "name": Key("", "The dataset, or your own tasks as `FILE.py:FUNCTION`."),
    "shots": Key(1, "Support rows of each class, or of each task where there are no ways."),
    "min_shots": Key(int, "Vary each class's shots, from this up to the shots.", role=Role.ROWS),
    "min_ways": Key(int, "Vary each episode's ways, from this up to the ways.", SEVERAL),
    "vocabulary": Key(
        int,
        "For your own tasks of sequences, the number of token ids.",
        SEVERAL,
        needs=when("data.name", Rule("your own", lambda name: ":" in name)),
    ),
    "unlabelled": Key(
        0, "Further rows without labels, counted like shots.", NOT_NEGATIVE, role=Role.ROWS
    ),
}
_MODEL = {
    "name": Key("mlp", "`mlp`, `conv4`, `resnet12`, `adapter`, or your own `FILE.py:FUNCTION`."),
    "encoder": Key(str, "A pretrained model or its folder, to train on top of."),
    "tuned_blocks": Key(0, "How many of the encoder's last blocks to fine-tune.", NOT_NEGATIVE),
    "tuned_rate": Key(
        0.05,
        "How fast those learn, relative to the rest.",
        needs=when("model.tuned_blocks", Rule("above 0", bool)),
    ),
    "tuned_rank": Key(
        int,
        "Change only their matrices, by LoRA factors of this rank.",
        needs=when("model.tuned_blocks", Rule("above 0", bool)),
    ),
    "widths": Key((40, 40), "The units or channels of each layer.", _WIDTHS, role=Role.NETWORK),
    "activation": Key(
        "relu", "Follows each hidden layer.", one_of(*_ACTIVATIONS), role=Role.NETWORK
    ),
    "block_size": Key(
        2,
        "J, the number of units that compete.",
        SEVERAL,
        needs=when("model.activation", one_of("lwta", "stochastic_lwta")),
    ),
    "temperature": Key(
        0.67, "τ of the Gumbel-softmax.", needs=when("model.activation", one_of("stochastic_lwta"))
    ),
    "weights": Key("point", "What a weight is.", one_of("point", "gaussian")),
    "initial_std": Key(
        0.0067,
        "Where a weight's deviation starts.",
        needs=when("model.weights", one_of("gaussian")),
    ),
    "kl": Key("none", "The estimate of both KL terms.", one_of("none", "closed_form", "sampled")),
    "winner_kl_weight": Key(1e-4, "The weight of the winners' KL.", NOT_NEGATIVE, needs=_WITH_KL),
    "weight_kl_weight": Key(1e-6, "The weight of the weights' KL.", NOT_NEGATIVE, needs=_WITH_KL),
    "downsample": Key(
        "stride", "`stride`, `max_pool` or `valid_max_pool`.", role=Role.NETWORK, needs=_CONV4
    ),
    "depths": Key(
        (), "The further layers after each block.", _DEPTHS, role=Role.NETWORK, needs=_CONV4
    ),
    "residual": Key(
        True,
        "Further layers add to their input.",
        role=Role.NETWORK,
        needs=when("model.depths", Rule("above 0 somewhere", any)),
    ),
    "stem": Key(
        int, "The channels of a first 4×4 convolution of stride 2.", role=Role.NETWORK, needs=_CONV4
    ),
    "linear_end": Key(False, "Leave out the last activation.", role=Role.NETWORK, needs=_CONV4),
    "average_pool": Key(
        False, "Average the last feature map, not flatten it.", role=Role.NETWORK, needs=_CONV4
    ),
    "input_scaling": Key(
        False,
        "Start with a scale, a shift and a ReLU of each input.",
        role=Role.NETWORK,
        needs=when("model.name", one_of("mlp")),
    ),
    "center": Key(False, "Subtract the support set's mean feature.", role=Role.ROWS),
    "feature_length": Key(float, "Then scale the features to this length."),
    "zero_head": Key(False, "Start the linear head at zero, unless the method makes its own."),
    "dtype": Key(
        "float32",
        "What the body multiplies in. Parameters, statistics and solves stay float32.",
        one_of("float32", "bfloat16"),
        role=Role.NETWORK,
        needs=when("model.name", one_of("mlp", "conv4", "resnet12")),
    ),
}
_TRAIN = {
    "steps": Key(
        1000, "Outer steps. More extend a run, and 0 only tests.", INT32, role=Role.RESUMABLE
    ),
    "init_from": Key(str, "A run to take the starting parameters from.", role=Role.ON_HOST),
    "frozen": Key(str, "Parameters whose path matches this are not trained.", role=Role.PATTERN),
    "callback": Key(
        str, "`FILE.py:FUNCTION`, called with each logged row.", role=Role.RESUMABLE | Role.ON_HOST
    ),
    "tasks": Key(4, "Tasks in each outer step."),
    "shots": Key(int, "Shots in training; by default `data.shots`."),
    "queries": Key(5, "Queries in training, counted like shots.", NOT_NEGATIVE),
    "optimizer": Key("adam", "The outer optimiser.", one_of(*OPTIMIZERS, "muon")),
    "learning_rate": Key(1e-3, "Its rate. For `minibatch_prox` it is the product ηλ."),
    "weight_decay": Key(
        0.0,
        "Its weight decay, which spares a Gaussian's deviation.",
        NOT_NEGATIVE,
        needs=when("train.optimizer", one_of("adamw", "muon")),
    ),
    "schedule": Key("cosine", "How the rate falls to 0.", one_of("cosine", "linear", "constant")),
    "clip_norm": Key(float, "Clip the meta-gradient to this length."),
    "clip_value": Key(float, "Clip each of its entries to ± this."),
    "log_every": Key(50, "Steps between rows of metrics.", role=Role.INCIDENTAL),
    "validate_every": Key(int, "By default a fifth of the steps.", role=Role.ON_HOST),
    "validation_episodes": Key(
        200, "These choose the checkpoint and fit the calibration.", SEVERAL, role=Role.ON_HOST
    ),
    "checkpoint_every": Key(int, "By default at each validation.", role=_PLACING | Role.ON_HOST),
    "task_chunk": Key(int, "Tasks in one vmap; by default 1 on a CPU, or else all.", role=_PLACING),
    "member_chunk": Key(
        int, "A sweep's members in one vmap; by default what fits.", role=_PLACING | Role.ON_HOST
    ),
    "devices": Key(
        int, "Devices or cores; by default all that have work.", role=_PLACING | Role.ON_HOST
    ),
}
_EVAL = {
    "episodes": Key(
        1000, "Test episodes.", SEVERAL, role=Role.EPISODES | Role.RESUMABLE | Role.ON_HOST
    ),
    "protocol": Key(
        "support",
        "Which rows give the normalisation statistics.",
        one_of("support", "single_query", "transductive"),
        role=Role.EPISODES | Role.ON_HOST | Role.ROWS,
    ),
    "shots": Key(int, "Shots in testing; by default `data.shots`.", role=Role.EPISODES),
    "queries": Key(5, "Queries in testing, counted like shots.", role=Role.EPISODES),
    "seed": Key(
        0, "Picks the validation and test episodes.", INT32, role=Role.EPISODES | Role.ON_HOST
    ),
    "steps": Key(int, "Adaptation steps; by default `learner.test_steps`.", NOT_NEGATIVE),
    "samples": Key(int, "Forward passes; by default `learner.samples`.", role=Role.ROWS),
    "curve_episodes": Key(
        100, "Episodes to score after each adaptation step.", _CURVE, role=_PLACING | Role.ON_HOST
    ),
    "checkpoint": Key(
        "best", "The best on validation, or the last.", one_of("best", "last"), role=Role.ON_HOST
    ),
}
_METRIC = {
    "name": Key(str, "Your own score, as `FILE.py:FUNCTION`. It also chooses the checkpoint."),
    "higher_is_better": Key(bool, "Its direction.", needs=when("metric.name", Rule("set", bool))),
}
EVERY_RUN = {
    "seed": Key(0, "Draws the first parameters and the training.", INT32, role=Role.INCIDENTAL),
    **section("data", _DATA),
    **section("model", _MODEL),
    **section("train", _TRAIN),
    **section("eval", _EVAL),
    **section("metric", _METRIC),
}

_OUTLIERS = {
    "data.outlier_tasks": Key(
        0.0,
        "The share of training tasks with 100y + 50 for y, or with shuffled labels.",
        FRACTION,
        needs=_BY_CLASS,
    )
}
SINUSOIDS = {
    "data.family": Key("full_phase", "Their ranges.", one_of("full_phase", "finn", "challenging")),
    "data.pool": Key(int, "Train on so many fixed tasks, and not on a stream."),
    **_OUTLIERS,
}
FILES = {
    "data.path": Key(str, "The folder, archive or table.", role=_PLACING | Role.ON_HOST),
    "data.split_seed": Key(0, "Picks the held-out classes or tasks, if no list does.", INT32),
}
GROUPS = {
    "data.task_column": Key("", "The column that names each row's task."),
    "data.weigh_by_size": Key(
        False,
        "Among a step's tasks, each counts as its number of rows.",
        needs=when("train.steps", Rule("above 0", bool)),
    ),
}
LABELS = {
    "data.label_column": Key("label", "In a table of texts or photos, the column of classes.")
}
TABLES = {
    "data.feature_columns": Key((), "The inputs; by default all the other columns."),
    "data.target_columns": Key((), "What to predict."),
    "data.categorical_columns": Key((), "Columns of numbers to take as categories."),
    "data.ordered": Key(False, "A task's earliest rows are its support set."),
    "data.order_column": Key(str, "Orders the rows, and implies `data.ordered`."),
    "data.classify": Key(bool, "Whether the target is a class; by default if it is text."),
    "data.decimal": Key(str, "`.` or `,`, for a file that leaves the decimal mark open."),
    "data.seasons": Key(False, "Also encode where in the year, week and day a date falls."),
}
CLASSES = {
    "data.ways": Key(5, "Classes in an episode.", SEVERAL, needs=_BY_CLASS),
    "data.sampler": Key(
        "even",
        "`meta_dataset` draws the ways, up to `ways`, and uneven shots, up to ways × shots in all.",
        one_of("even", "meta_dataset"),
        needs=_BY_CLASS,
    ),
    "data.stream": Key(
        bool, "Keep inputs on the host; by default if large.", role=_PLACING, needs=_BY_CLASS
    ),
    **_OUTLIERS,
    "train.ways": Key(int, "Ways in training; by default `data.ways`.", SEVERAL, needs=_BY_CLASS),
    "train.validation_ways": Key(
        int, "The most ways, if validation has few classes.", SEVERAL, needs=_BY_CLASS
    ),
    "eval.ways": Key(
        int,
        "Ways in testing; by default `data.ways`.",
        SEVERAL,
        role=Role.EPISODES,
        needs=_BY_CLASS,
    ),
}
TEXTS = {"data.text_column": Key("text", "The column of texts.")}
IMAGES = {
    "data.split": Key(str, "For Omniglot, `vinyals` or `lake`."),
    "data.image_size": Key(int, "The side that images are resized to.", role=Role.PIXELS),
    "data.channels": Key(int, "1 for grey, or 3 for colour.", role=Role.PIXELS),
    "data.invert": Key(bool, "Make dark ink bright.", role=Role.PIXELS),
    "data.channel_order": Key(str, "For the ImageNet subsets, `rgb` or `bgr`."),
    "data.outliers": Key(
        0.0,
        "The share of all-zero images to add to training.",
        FRACTION,
        role=Role.PIXELS,
        needs=_BY_CLASS,
    ),
    "data.drop_copies": Key(False, "Use copies of an image once."),
    "data.within_alphabet": Key(
        False, "Take an episode's classes from one parent folder.", needs=_BY_CLASS
    ),
    "data.mix": Key(
        (), "Further datasets to train on, as `NAME[=PATH]`.", role=Role.PIXELS | Role.RESUMABLE
    ),
    "data.mix_weights": Key((), "Their shares, that of `data.name` first; by default equal."),
    "eval.turn": Key(False, "Average over the four quarter turns of an episode.", role=Role.PIXELS),
    "eval.flip": Key(False, "Average over its mirror image.", role=Role.PIXELS),
    "eval.shift": Key(
        0, "Average over moves by so many pixels to each corner.", NOT_NEGATIVE, role=Role.PIXELS
    ),
    "augment.rotated_classes": Key(
        False, "Each quarter turn is a class.", role=Role.PIXELS, needs=_BY_CLASS
    ),
    "augment.mirrored_classes": Key(
        False, "Each mirror image is a class.", role=Role.PIXELS, needs=_BY_CLASS
    ),
    "augment.shift": Key(0, "The most pixels to move an image by.", NOT_NEGATIVE, role=Role.PIXELS),
    "augment.flip": Key(False, "Mirror half of the images.", role=Role.PIXELS),
    "augment.jitter": Key(float, "The size of random warps.", FRACTION, role=Role.PIXELS),
    "augment.color": Key(float, "The size of changes to colour.", FRACTION, role=Role.PIXELS),
    "augment.plain_steps": Key(
        0, "The last so many steps take images as they are.", NOT_NEGATIVE, role=Role.PIXELS
    ),
}
POLICIES = {
    "policy.initial_std": Key(1.0, "Where the deviation of a Gaussian policy's actions starts."),
    "policy.discount": Key(0.99, "γ in the policy gradient. Scores are not discounted.", FRACTION),
    "policy.memory": Key(1.0, "At 1 MAML's second derivative is unbiased, but noisy.", FRACTION),
    "policy.step_decay": Key(1.0, "Each inner step's rate, as a share of the last.", NOT_NEGATIVE),
    "train.max_kl": Key(float, "Shorten an outer step to this KL between the policies."),
}
