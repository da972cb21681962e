# LightGBM, tuned and stopped early on validation.
family: boosted_trees
trees: 1000  # at most
