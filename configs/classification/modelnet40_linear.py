# A linear head on the frozen encoder, on ModelNet40.
_base_ = "modelnet40_mlp.py"

model = dict(head=dict(hidden_widths=()))
