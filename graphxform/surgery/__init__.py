"""Operations on whole models that are not passes: joining two models, and reading out the weights."""
