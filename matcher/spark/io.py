"""Read directories of CSV or Parquet files, on any file system that Spark supports."""

import codecs
import re
from urllib.parse import unquote

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql

from matcher.errors import MatcherError, Parameter
from matcher.spark.schema import pack_rows

_REPLACEMENT_CHARACTER = "\ufffd"
_JSON_FILE_PATTERN = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Java knows Python's other codec names, but gives these code pages IBM's tables or another spelling.
_JAVA_CHARSETS = {
    "ascii": "us-ascii",
    "iso8859-1": "iso-8859-1",
    "cp874": "MS874",
    "cp932": "MS932",
    "cp949": "MS949",
    "cp950": "MS950",
    "mac-roman": "MacRoman",
    "utf-8-sig": "utf-8",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
}
_DEFAULT_CHARSETS = ("us-ascii", "iso-8859-1", "utf-8", "utf-16", "UTF-16LE", "UTF-16BE")  # need no setting in Spark
_CAUSE_BY_SPARK_ERROR = {
    "CSV header does not conform": "its files do not all have the same header",
    "Number of column in CSV header": "its files do not all have the same header",
    "MALFORMED_RECORD": "a row does not have as many fields as the header",
    "UnsupportedCharsetException": "Java does not support its encoding",
    "UnsupportedEncodingException": "Java does not support its encoding",
}


def validate_output_directory(session: SparkSession, path: str) -> None:
    if _list_files(session, path) is not None:
        raise MatcherError(f"Cannot write {path}: it exists already; choose a new directory.")


def read_directory(session: SparkSession, path: str, encoding: str, separator: str) -> DataFrame:
    """Read every file under `path`, at any depth.

    CSV values are read as strings, and all CSV files must have the same header. A subdirectory named `key=value`
    adds a string column.
    """
    files = _list_files(session, path)
    if not files:
        cause = "there is no such directory" if files is None else "it contains no files"
        raise MatcherError(f"Cannot read {path}: {cause}.")
    if any(_JSON_FILE_PATTERN.search(file) for file in files):
        raise MatcherError(f"Cannot read {path}: for JSON, pass the result of spark.read.json to matcher.spark.")
    is_parquet = [file.endswith((".parquet", ".pq")) for file in files]
    if all(is_parquet):
        frame = session.read.options(mergeSchema=True, recursiveFileLookup=True).parquet(path)
        return _add_partition_columns(frame, path, files)
    if any(is_parquet):
        raise MatcherError(f"Cannot read {path}: it contains both Parquet and other files.")
    try:
        frame = _read_csv(session, path, encoding, separator)
    except Exception as error:  # its type differs between classic Spark and Spark Connect
        spark_cause = next((cause for text, cause in _CAUSE_BY_SPARK_ERROR.items() if text in str(error)), None)
        if spark_cause is None:
            raise
        raise MatcherError(f"Cannot read {path}: {spark_cause}.") from error
    return _add_partition_columns(frame, path, files).fillna("")


def _list_files(session: SparkSession, path: str) -> list[str] | None:
    """Return None if `path` does not exist."""
    reader = session.read.format("binaryFile").option("recursiveFileLookup", True)
    try:
        # Given one path, Spark first looks for a stream's metadata there, and logs a stack trace if it is missing.
        return reader.load([path, path]).inputFiles()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        return None


def _read_csv(session: SparkSession, path: str, encoding: str, separator: str) -> DataFrame:
    """Read and check the files. Spark itself raises no error for a wrong separator or encoding."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise MatcherError(Parameter("encoding"), f" must name a text encoding; got {encoding!r}.") from None
    charset = _JAVA_CHARSETS.get(codec, codec)
    if charset not in _DEFAULT_CHARSETS:
        try:
            session.conf.set("spark.sql.legacy.javaCharsets", "true")
        except PySparkException as error:  # as on Databricks serverless
            cause = "this Spark session reads only UTF-8, UTF-16 and Latin-1; convert the files to UTF-8"
            raise MatcherError(f"Cannot read {path} as {encoding}: {cause}.") from error
    frame = session.read.options(
        header=True,
        sep="\t" if separator == "tab" else separator,
        encoding=charset,
        multiLine=True,
        escape='"',
        enforceSchema=False,
        mode="FAILFAST",
        recursiveFileLookup=True,
    ).csv(path)
    if len(frame.columns) == 1 and set(frame.columns[0]) & set(",;\t|"):
        raise MatcherError(f"Cannot read {path}: its header is one column; set ", Parameter("separator"), ".")
    # This aggregate also parses every row.
    has_replacement = sql.bool_or(sql.concat_ws("", "input.*").contains(_REPLACEMENT_CHARACTER))
    is_undecodable = pack_rows(frame).agg(has_replacement).collect()[0][0]
    if is_undecodable and charset.lower().startswith("utf"):  # a Unicode file may contain that character
        lines = session.read.option("recursiveFileLookup", True).text(path)
        is_undecodable = charset == "utf-8" and not lines.where(~sql.is_valid_utf8("value")).isEmpty()
    if is_undecodable:
        raise MatcherError(f"Cannot read {path} as {encoding}: set ", Parameter("encoding"), ".")
    return frame


def _add_partition_columns(frame: DataFrame, path: str, files: list[str]) -> DataFrame:
    """Spark's own partition discovery would turn `02134` into 2134, and skip subdirectories without `=`."""
    own_segments = set(path.split("/"))
    segments = (segment for file in files for segment in file.split("/")[:-1] if unquote(segment) not in own_segments)
    keys = dict.fromkeys(segment.partition("=")[0] for segment in segments if "=" in segment[1:])
    columns = {}
    for key in keys:
        value = sql.regexp_extract("_metadata.file_path", f".*/{re.escape(key)}=([^/]*)/", 1)
        # Hive escapes the directory's name, and the URI escapes it again.
        value = _decode_percent_escapes(_decode_percent_escapes(value))
        columns[unquote(unquote(key))] = sql.when(~value.isin(_NULL_PARTITION, ""), value)
    file_columns = {column.lower() for column in frame.columns}
    return frame.select(
        "*", *(value.alias(name) for name, value in columns.items() if name.lower() not in file_columns)
    )


def _decode_percent_escapes(text: Column) -> Column:
    escaped = sql.replace(text, sql.lit("+"), sql.lit("%2B"))  # `url_decode` reads a plus sign as a space
    return sql.coalesce(sql.try_url_decode(escaped), text)
