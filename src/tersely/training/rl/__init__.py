"""The parts of RL: rollouts, advantages, losses and the reference policy."""
