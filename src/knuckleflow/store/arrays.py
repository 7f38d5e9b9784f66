"""Named arrays of any shape, as a table of one row."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import Array


def array_table(arrays: Mapping[str, Array]) -> pa.Table:
    """Each array is a list, and the metadata has its shape."""
    columns = {name: pa.LargeListArray.from_arrays([0, each.size], each.ravel()) for name, each in arrays.items()}
    return pa.table(columns, metadata={name: json.dumps(each.shape) for name, each in arrays.items()})


def table_arrays(table: pa.Table) -> dict[str, Array]:
    """The reverse of `array_table`."""
    shapes = {name: json.loads(table.schema.metadata[name.encode()]) for name in table.column_names}
    return {name: np.array(table[name][0].values).reshape(shape) for name, shape in shapes.items()}
