data_root = "data/ScanObjectNN"
dataset = dict(type="ScanObjectNN", root="${data_root}", variant="PB-T50-RS")
preprocessing = [dict(type="SamplePoints", count=2048)]  # the papers do not normalise these
