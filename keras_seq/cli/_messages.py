"""Prints the library's errors and warnings in the command line's own terms."""

import re
import sys
from collections.abc import Collection

from keras_seq._core.files import without_secrets


def report(level: str, message: object, flag_names: Collection[str]) -> None:
    """Prints one line to standard error.

    Args:
        level: "error" or "warning".
        message: The exception or the warning.
        flag_names: The command's flags. An argument of the library that has such a name is spelled as the flag.
    """
    line = _as_one_line(str(message))
    line = _with_flags_for_arguments(line, flag_names)
    print(f"keras-seq: {level}: {without_secrets(line)}", file=sys.stderr)


def _as_one_line(message: str) -> str:
    # Keras wraps an error from inside a layer in several paragraphs, with the cause in bold.
    bold = re.search(r"\x1b\[1m(.*?)\x1b\[0m", message, re.DOTALL)
    if bold:
        message = bold[1]
    return " ".join(message.split())


def _with_flags_for_arguments(line: str, flag_names: Collection[str]) -> str:
    """Writes `--sep` for `` `sep` ``, `--skip_rows 1` for `skip_rows=1`, and `--na_values 1 2` for a list of them."""

    def quoted_name(match: re.Match[str]) -> str:
        return f"--{match[1]}" if match[1] in flag_names else match[0]

    def list_of_na_values(match: re.Match[str]) -> str:
        na_values = match[1].replace(", ", " ")
        return f"--na_values {na_values or 'with no value'}"

    def keyword_argument(match: re.Match[str]) -> str:
        return f"--{match[1]} " if match[1] in flag_names else match[0]

    line = re.sub(r"`(\w+)`", quoted_name, line)
    line = re.sub(r"na_values=\[([^]]*)]", list_of_na_values, line)
    return re.sub(r"(?<=[ (])(\w+)=(?=\S)", keyword_argument, line)
