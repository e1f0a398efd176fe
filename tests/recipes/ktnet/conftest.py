from tests.recipes.pretrained.conftest import mindspore_as_the_trainer_sets_it  # noqa: F401
