"""The accuracy that FedAvg would reach with any weights, foreseen from round one."""
