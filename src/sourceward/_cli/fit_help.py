"""The help of `fit`, whose many options are grouped by what they are for."""

from typing import Any

from typer.core import TyperCommand

EXAMPLES = """\b
Examples:
  Repair the columns, with no labels:
    sourceward fit --model model.txt --source old.csv --target new.csv \\
        -o adapter.json --report report.html
  Also correct the scores, from labels of several months:
    sourceward fit --model model.txt --source old.csv --target new.csv \\
        --labeled known.csv --label fraud --time month -o adapter.json
"""
GROUPS = {
    "The data": "source target by ignore categorical block",
    "The model": "model score_column trust_model task classes pos_label threshold output_name",
    "What is written": "output report suggest",
    "Labels": "labeled label time groups sample_weight source_labels metric",
    "What may change": "repairs columns inputs_only max_calls align_scores positive_share force",
    "The method": "strategy p tails unseen block_output random_state",
    "Ambiguous files": "encoding decimal date_order header_row sheet percent time_zone",
}


class GroupedOptions(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {option.name: option.get_help_record(ctx) for option in self.get_params(ctx)}
        sections = {title: [*map(records.pop, names.split())] for title, names in GROUPS.items()}
        for title, section in {**sections, "Other": list(records.values())}.items():
            with formatter.section(title):
                formatter.write_dl(section)
