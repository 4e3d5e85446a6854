"""The forecast: the accuracy that FedAvg would reach, predicted from round one."""
