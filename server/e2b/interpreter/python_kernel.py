"""IPython's kernel, with the kinds of result that E2B's SDKs read. The server reaches this module as `rewarm_kernel`."""

# IPython has few types, and the data libraries are only in the guest.
# mypy: disable-error-code="no-untyped-call, import-not-found, import-untyped"

import os
import random
import ssl
import sys
import tempfile
from contextlib import suppress
from typing import Any

import orjson
import PIL.Image
from ipykernel.kernelapp import IPKernelApp
from IPython.core.formatters import BaseFormatter, JSONFormatter
from IPython.display import display

# What the default context has loaded in the snapshot. It binds none of these names.
LIBRARIES = ["numpy", "pandas", "matplotlib.pyplot", "scipy.stats", "seaborn", "sklearn", "e2b_charts", "requests"]

# The functions that reseed a library's global generator from the system, by their modules.
SEEDERS = {"numpy.random": "seed", "sympy.core.random": "seed", "torch": "seed"}


def plain(value: Any) -> Any:
    """`value` as JSON can hold it. NaN and missing times become None."""

    def convert(other: Any) -> Any:
        if str(other) in ("NaT", "<NA>"):
            return None
        return other.isoformat() if hasattr(other, "isoformat") else str(other)

    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return orjson.loads(orjson.dumps(value, default=convert, option=options))


def is_instance(value: Any, module: str, name: str) -> bool:
    """Does not import the module: without it, nothing is of its types."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class TableFormatter(BaseFormatter):
    """A data frame as its columns."""

    def __call__(self, value: Any) -> Any:
        if not is_instance(value, "pandas", "DataFrame"):
            return None
        try:
            return plain({str(name): column.tolist() for name, column in value.items()})
        except TypeError:
            # Such as an integer of over 64 bits. The other formats still show the table.
            return None


class ChartFormatter(BaseFormatter):
    """A figure as its axes and points."""

    def __call__(self, value: Any) -> Any:
        if not is_instance(value, "matplotlib.figure", "Figure"):
            return None
        from e2b_charts import chart_figure_to_dict

        try:
            return plain(chart_figure_to_dict(value))
        except Exception:
            # The library does not understand every figure, and the picture is still shown.
            return None


class CollectionFormatter(JSONFormatter):
    """A list or a dict as JSON, if it has nothing else in it."""

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, list | dict):
            return super().__call__(value)
        try:
            return orjson.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS))
        except TypeError:
            return None


def show_saved_images() -> None:
    """At E2B a picture that is saved under a name is a result too."""
    save = PIL.Image.Image.save

    def save_and_show(image: PIL.Image.Image, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    setattr(PIL.Image.Image, "save", save_and_show)


def reseed() -> None:
    random.seed()
    ssl.RAND_add(os.urandom(32), 32)
    # The names of temporary files have a generator of their own, which is made again when it is missing.
    setattr(tempfile, "_name_sequence", None)
    for module, function in SEEDERS.items():
        if module in sys.modules:
            getattr(sys.modules[module], function)()


def warm_up() -> None:
    """Showing a table and a chart loads the many modules and the fonts that those need."""
    for library in LIBRARIES:
        # A template that builds on this one may have removed it.
        with suppress(ImportError):
            __import__(library)
    import pandas
    from matplotlib import pyplot

    table = pandas.DataFrame({"number": [1.5, 2.5], "text": ["a", "b"]})
    display(table, table.describe())
    table.plot()
    pyplot.show()


def main() -> None:
    # The server's modules are beside this one, and would hide the user's.
    del sys.path[0]
    sys.modules["rewarm_kernel"] = sys.modules[__name__]
    application = IPKernelApp.instance()
    application.config.InteractiveShell.colors = "nocolor"
    application.config.PlainTextFormatter.max_seq_length = 0
    # Each cell would otherwise be written to a database.
    application.config.HistoryManager.enabled = False
    application.initialize()
    assert application.shell
    formatter = application.shell.display_formatter
    formatter.formatters["e2b/data"] = TableFormatter(parent=formatter)
    formatter.formatters["e2b/chart"] = ChartFormatter(parent=formatter)
    formatter.formatters["application/json"] = CollectionFormatter(parent=formatter)
    show_saved_images()
    application.start()


if __name__ == "__main__":
    main()
