_base_ = "../point_m2ae/_small.py"

model = dict(
    type="I2PMAE",
    pictures=dict(type="Pictures", size=32, views=[], x_rays=[(0, 0), (90, 0), (0, 90)]),
    teacher=dict(type="PixelCells"),
    cached=True,
)
