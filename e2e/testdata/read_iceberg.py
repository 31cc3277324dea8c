"""Usage: read_iceberg.py ENDPOINT [METADATA OUTPUT]...

Reads each Iceberg table with PyIceberg, and writes its rows to a Parquet file.
"""
import sys

import pyarrow.parquet
from pyiceberg.table import StaticTable

properties = {"s3.endpoint": sys.argv[1] or "http://127.0.0.1:1", "s3.region": "us-east-1"}
for metadata, output in zip(sys.argv[2::2], sys.argv[3::2]):
    pyarrow.parquet.write_table(StaticTable.from_metadata(metadata, properties).scan().to_arrow(), output)
