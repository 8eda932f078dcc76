"""Pure losses and advantages, packing, and the learner that applies any loss."""
