"""Files, local and remote."""

from keras_seq._core.files._reading import check_archive, existing_file, find_files, natural_key, path_list, readable
from keras_seq._core.files._remote import is_copy, is_url, shown_name, without_secrets
from keras_seq._core.files._writing import (
    PARTIAL_PREFIX,
    as_cell,
    commit,
    folder_written_aside,
    local_path,
    partial_path,
    written_aside,
)

__all__ = [
    "PARTIAL_PREFIX",
    "as_cell",
    "check_archive",
    "commit",
    "existing_file",
    "find_files",
    "folder_written_aside",
    "is_copy",
    "is_url",
    "local_path",
    "natural_key",
    "partial_path",
    "path_list",
    "readable",
    "shown_name",
    "without_secrets",
    "written_aside",
]
