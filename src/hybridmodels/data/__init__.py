"""Tables of measurements, read from files, DataFrames and arrays."""

from .dataset import DataError, Dataset
from .experiment import Experiment
from .readers.sources import read_data

__all__ = ["DataError", "Dataset", "Experiment", "read_data"]
