"""What the methods need of a dataset. It is kept apart so that a study can be checked without scikit-learn."""

FOLDS = 3  # of the search for C and gamma, and so the least images of an identity in a gallery
SVM_IMAGES = 5  # the least of an identity that leaves one for the test part of an 80/20 split
SVM_MOST_IMAGES = 10_000  # Its kernel holds every pair: 800 MB a copy at this size.
