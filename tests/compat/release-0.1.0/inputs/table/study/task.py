from torch import nn


class Net(nn.Sequential):
    def forward(self, x):
        if self.training and x[:, 0].min() > 3:
            raise ValueError("this member fails")
        return super().forward(x)


def net():
    return Net(nn.Linear(14, 16), nn.ReLU(), nn.Linear(16, 5))
