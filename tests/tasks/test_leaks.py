import numpy as np
from PIL import Image

from metaprox import load_config
from metaprox.kinds.loading import load_data


def test_emitted_episodes_keep_each_class_in_one_split_whatever_the_runs_seed(tmp_path, draw):
    # Every pixel of an image names its class, however the image is turned.
    for label in range(12):
        (tmp_path / str(label)).mkdir()
        for index in range(2):
            Image.new("L", (8, 8), 20 * label).save(tmp_path / str(label) / f"{index}.png")
    settings = {"data.path": str(tmp_path), "data.image_size": 8, "augment.rotated_classes": True}
    settings |= {"train.ways": 2, "train.shots": 1, "train.queries": 1, "eval.queries": 1}
    settings |= {"data.drop_copies": False}

    def emitted(seed):
        data = load_data(load_config("images:protonets,2w1s", settings | {"seed": seed}))
        splits = (draw(tasks, 100) for tasks in (data.train, data.validation, data.test))
        return [set(np.r_[x.support.inputs, x.query.inputs].flat) for x in splits]

    first = emitted(0)
    assert sum(map(len, first)) == len(set.union(*first)) == 12
    assert emitted(1) == first
