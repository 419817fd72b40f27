"""From cells and the results so far to the next trials. Pure: no disk, clock or Ray."""
