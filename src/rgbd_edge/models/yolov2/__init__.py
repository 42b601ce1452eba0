"""`yolov2`: the network, loss and transfer recipe of Ophoff et al. (2019)."""
