# scikit-learn's random forest, tuned on validation.
family: random_forest
trees: 100
