"""SetFit with every default, as a command: setfit_side.py ENCODER SUPPORT.csv QUERY.csv OUT.csv"""

import sys

import pandas as pd
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments


def main(encoder: str, support: str, query: str, output: str) -> None:
    """Writes the column `prediction`. It spends no time on checkpoints or reports."""
    model = SetFitModel.from_pretrained(encoder)
    arguments = TrainingArguments(save_strategy="no", report_to="none", show_progress_bar=False)
    examples = Dataset.from_pandas(pd.read_csv(support, dtype=str, keep_default_na=False))
    Trainer(model=model, args=arguments, train_dataset=examples).train()
    texts = pd.read_csv(query, dtype=str, keep_default_na=False).text.tolist()
    pd.DataFrame({"prediction": model.predict(texts)}).to_csv(output, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
