"""What the known arrangement of a hand's twelve knuckles gives: a pose, a side, a joint choice of boxes, a verdict."""
