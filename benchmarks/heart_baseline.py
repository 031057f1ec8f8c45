"""scikit-learn's models on the rows that each run of the preset heart-disease trains, validates and tests on.

python benchmarks/heart_baseline.py FOLDER RESULTS > heart-sklearn.csv

FOLDER holds the four hospitals' files, and RESULTS the preset's runs. Only the splits come from shiftsweep.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from shiftsweep import analysis

NAMES = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal"
CATEGORIES = ["cp", "restecg", "slope", "thal"]


def read_patients(folder: Path) -> pd.DataFrame:
    """The index is each patient's id, which counts through the files in the order of their names."""
    files = sorted(folder.glob("processed.*.data"))
    tables = [pd.read_csv(file, header=None, usecols=range(13), names=NAMES.split(), na_values="?") for file in files]
    return pd.concat(tables, ignore_index=True).replace({"chol": 0, "trestbps": 0}, np.nan)


def logistic_regression(numbers: list[str]) -> Pipeline:
    preprocessing = make_column_transformer(
        (make_pipeline(StandardScaler(), SimpleImputer(strategy="median")), numbers),
        (MissingIndicator(error_on_new=False), numbers),
        (OneHotEncoder(handle_unknown="ignore"), CATEGORIES),
    )
    return make_pipeline(preprocessing, LogisticRegression(max_iter=1000))


def baseline_predictions(folder: Path, results: Path) -> pd.DataFrame:
    patients, predicted = read_patients(folder), []
    # The algorithms of one seed share their splits, so any one of them gives the examples.
    examples = analysis.predictions("heart-disease", results).query("algorithm == 'Linear'")
    examples = examples[["dataset", "held_out", "seed", "split", "environment", "id", "label"]]
    for (_, seed), rows in examples.groupby(["held_out", "seed"], observed=True):
        train, valid, scored = (
            rows.query(f"split {is_}") for is_ in ("== 'id_train'", "== 'id_valid'", "!= 'id_train'")
        )
        boosting = HistGradientBoostingClassifier(
            categorical_features=CATEGORIES, early_stopping=True, random_state=seed
        )
        boosting.fit(patients.loc[train.id], train.label, X_val=patients.loc[valid.id], y_val=valid.label)
        logistic = logistic_regression(list(patients.columns.drop(CATEGORIES))).fit(patients.loc[train.id], train.label)
        for name, model in {"Boosting": boosting, "Logistic": logistic}.items():
            probabilities = model.predict_proba(patients.loc[scored.id])
            columns = {f"p:{label}": column for label, column in zip(model.classes_, probabilities.T, strict=True)}
            predicted.append(scored.assign(algorithm=name, **columns))
    return pd.concat(predicted)


if __name__ == "__main__":
    baseline_predictions(*map(Path, sys.argv[1:])).to_csv(sys.stdout, index=False)
