from types import SimpleNamespace

import pytest

from metaprox.errors import InputError
from metaprox.kinds.loading import check_unseen_classes


@pytest.mark.parametrize("name", ["otter", "n01532829", "Greek/character01"])
def test_a_test_on_a_class_of_training_is_refused(name):
    data = SimpleNamespace(held_out={"test": [name, "class_3"]}, source=("images", None))
    check_unseen_classes("run", {"seal", "class_3"}, data)
    with pytest.raises(InputError, match=f"trained on 1 of the test classes, by name: {name}"):
        check_unseen_classes("run", {"seal", name}, data)
