import gzip

import numpy as np
import pandas as pd
import pytest

import keras_seq as ks
from tests.helpers import thorough

CRITEO = ["y", *(f"I{i}" for i in range(13)), *(f"C{i}" for i in range(26))]
TABLES = {
    "criteo/train-10k.txt": ("\t", {"label": "y", "names": CRITEO}),
    "avazu/train-10k.csv": (",", {"label": "click", "drop": ["id"]}),
    "adult/adult-uci.csv": (",", {"label": "o", "names": list("abcdefghijklmno"), "positive": ">50K"}),
    "bank_marketing/bank-additional-full.csv": (";", {"label": "y", "positive": "yes", "drop": ["duration"]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name if name.startswith("criteo") else thorough(name) for name in TABLES])
def test_raw_gzip_and_parquet_give_one_table_that_trains(real_data, tmp_path, name):
    (sep, options) = TABLES[name]
    raw = real_data / name
    (tmp_path / f"{raw.name}.gz").write_bytes(gzip.compress(raw.read_bytes(), 1))
    frame = pd.read_csv(raw, sep=sep, names=options.get("names"))
    frame.to_parquet(tmp_path / "table.parquet")
    tables = []
    for path in (tmp_path / "table.parquet", tmp_path / f"{raw.name}.gz", raw):
        encoder = ks.data.encode_table(path, tmp_path / "ids.h5", verbose=False, **options)
        tables.append(next(ks.data.hdf5_dataset(tmp_path / "ids.h5", batch_size=50_000).as_numpy_iterator()))
    np.testing.assert_equal(tables[:2], tables[1:])
    np.testing.assert_array_equal(tables[0][0], encoder.transform(frame))

    model = ks.models.AutoFM(encoder.field_sizes_)
    model.compile()
    train = ks.data.hdf5_dataset(tmp_path / "ids.h5", batch_size=256, shuffle=True, drop_remainder=True)
    assert model.fit(train, epochs=2, verbose=0).history["auc"][-1] > 0.68
