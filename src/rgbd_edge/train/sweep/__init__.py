"""Finding the fusion level by training at each, as Ophoff et al. (2019) do."""
