# A linear map from the window, with the penalty chosen on validation.
family: ridge
