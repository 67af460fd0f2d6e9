"""A model in service: a folder of adapters, rows and labels, and the update that keeps it good.

    rows -> stretches -> labels -> challenger -> outlook -> commit

A *batch* is the rows of one period that came together. A *stretch* is a run of batches that need
the same repairs. A *version* is an adapter that was put into service: one stretch's repairs, and a
correction that is learned from the labels of every stretch.
"""
