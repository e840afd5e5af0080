# A linear head on the frozen encoder, on ScanObjectNN.
_base_ = "scanobjectnn_mlp.py"

model = dict(head=dict(hidden_widths=()))
