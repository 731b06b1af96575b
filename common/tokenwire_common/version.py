"""The version of tokenwire that is installed."""

from importlib.metadata import version

VERSION = version("tokenwire")
