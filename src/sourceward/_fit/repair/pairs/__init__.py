"""A parallel run: the same entities through the old system and the new one.

A *rule* predicts the old cells of one column from the new cells of another. Each is scored by the
length of description that it saves (Rissanen, 1978): the log likelihood ratio of the old cells,
against drawing them from the source, less the cost of stating the rule. So the simplest rule that
reproduces the pairs wins, and one that fits a few pairs by chance does not.
"""
