"""`metaprox inspect`."""

from metaprox.cli.arguments import Arguments, Command, Flag
from metaprox.errors import InputError


def _inspect(arguments: Arguments) -> None:
    from metaprox.datasets.images.files import existing, is_folder_or_zip, single_file
    from metaprox.datasets.images.inspection import inspect_images

    path, task_column = existing(arguments.paths[0]), arguments.flags.task_column
    if is_folder_or_zip(path):
        if task_column:
            raise InputError(f"--task_column is for a table, and {path} is a folder or a zip.")
        print(inspect_images(path))
    elif single_file(path).is_image:
        raise InputError(f"{path} is one image. Name the folder that holds the class folders.")
    else:
        from metaprox.datasets.tables.inspection import inspect_table

        print(inspect_table(path, task_column=task_column))


INSPECT = Command(
    usage="PATH [--task_column=NAME]",
    summary="Describes a folder or zip of images, or a table: its counts and its faults.",
    run=_inspect,
    flags={"task_column": Flag("The column that names the tasks; by default each plausible one.")},
    paths=(1, 1),
)
